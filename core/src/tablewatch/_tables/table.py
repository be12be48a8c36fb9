"""A table: its address, its format, and the plugin parts that read it."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from msgspec.structs import replace

from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import ConfigError, TableError, TableNotFoundError, TablewatchError
from tablewatch._model.history import Description, History, HistoryReader, Position
from tablewatch._model.machine import Observation
from tablewatch._model.policy import Policy
from tablewatch._model.text import describe_error, hide_secrets
from tablewatch._plugins.packages import likely_format
from tablewatch._plugins.parts import Format, recognize
from tablewatch._plugins.registry import Plugins, Registry, default_plugins, registry_of
from tablewatch._storage import Storage, open_storage
from tablewatch._storage.address import STORAGE_SCHEMES, parse_address, with_branch
from tablewatch._tables.observe import Observer

log = logging.getLogger("tablewatch")


class Table:
    """A table at a path or URL. Making one reads nothing. Use it from one thread at a time.

    :param format: Detected from the folder if not given.
    :param storage_options: obstore's settings, where the environment's are not enough.
    :param options: The format's own settings, such as a catalog's properties.
    """

    def __init__(
        self,
        table: str | os.PathLike[str],
        *,
        format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        plugins: Plugins | None = None,
    ) -> None:
        self.scheme, location, self._parameters = parse_address(table)
        self.storage_options = dict(storage_options or {})
        self.options: dict[str, Any] = {**self._parameters, **(options or {})}
        hide_secrets(self.storage_options | self.options)
        self._plugins = plugins
        self._given_format = format.lower() if format else None
        self._observer: Observer | None = None
        #: The canonical URL without its branch.
        self.location = location if self.scheme in STORAGE_SCHEMES else self._in_catalog(location)
        #: The canonical URL, which names the table in events and checkpoints.
        self.url = with_branch(self.location, self.options.get("branch"))

    def __repr__(self) -> str:
        return f"Table({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def plugins(self) -> Plugins:
        return self._plugins or default_plugins()

    @cached_property
    def storage(self) -> Storage:
        """The table's folder. A table named through a catalog has none."""
        return open_storage(self.location, self.storage_options)

    @property
    def format(self) -> str:
        """The format's name. Unless it was given, the first use looks at the folder."""
        with self.named_errors():
            return self._given_format or self._open().format

    @property
    def reader(self) -> HistoryReader:
        with self.named_errors():
            return self._open().reader

    def history(self, limit: int | None = None) -> History:
        """The head and the retained commits, classified, oldest first; the newest `limit`."""
        with self.named_errors():
            observer = self._open()
            observer.reader.scan_limit = sys.maxsize if limit is None else max(limit, 1)
            history = observer.reader.read(None)
            # A slice from the end spares a reader that fetches in pages from counting them all.
            newest = () if limit == 0 else history.commits[-limit if limit else 0 :]
            return replace(history, commits=list(map(observer.classify, newest)))

    def observe(self, checkpoint: Checkpoint, policy: Policy) -> Observation:
        """Read what `decide` needs to know about the time since a checkpoint."""
        with self.named_errors():
            # The checkpoint's format saves the requests that detection would take.
            observer = self._open(checkpoint.format)
            try:
                return observer.observe(checkpoint, policy)
            except TableNotFoundError:
                found = None if self._given_format else self._recognize()
                if found in (None, observer.format):
                    raise
                self.close()
                return self._open(found).observe(checkpoint, policy)

    def locate(self, version: str) -> Position | None:
        """The position of a version, or None if the table has yet to reach it."""
        with self.named_errors():
            return self.reader.locate(version)

    def describe(self) -> Description:
        with self.named_errors():
            return self.reader.describe()

    def named_errors(self) -> _NamedErrors:
        """A context that turns any failure into a `TablewatchError` that names this table."""
        return _NamedErrors(self.url)

    def close(self) -> None:
        """Release connections. The table opens them again if it is used."""
        observer, self._observer = self._observer, None
        if observer:
            observer.reader.close()

    @property
    def _registry(self) -> Registry:
        return registry_of(self._plugins)

    def _in_catalog(self, location: str) -> str:
        formats = self._registry.formats.values()
        schemes = {scheme: format for format in formats for scheme in format.schemes}
        with _NamedErrors(location):
            if self.scheme not in schemes:
                known = [*schemes, *STORAGE_SCHEMES]
                raise self._registry.missing(f"plugin for {self.scheme}://", self.scheme, known)
            format = schemes[self.scheme]
            if self._given_format not in (None, format.name):
                raise ConfigError(f"this names a {format.name} table", "Leave the format out.")
            self._given_format = format.name
            self._check_parameters(format)
            return format.normalize(location) if format.normalize else location

    def _open(self, likely: str | None = None) -> Observer:
        if self._observer is None:
            # Before any request, so that a signed URL is not tried without its signature.
            if self._parameters.keys() - {"branch"}:
                self._check_parameters(*self._registry.formats.values())
            name = self._given_format or likely or self._detect()
            format = self._registry.formats[name]
            self._check_parameters(format)
            self._observer = Observer(
                name,
                format.open(self),
                self._registry.detector(name),
                self._registry.classifier(name),
            )
        return self._observer

    def _check_parameters(self, *formats: Format) -> None:
        given = self._parameters.keys() | (self.options.keys() & {"branch"})
        if unknown := given.difference(*(format.parameters for format in formats)):
            which = f"{formats[0].name} " if len(formats) == 1 else ""
            raise ConfigError(
                f"a {which}table takes no parameter {min(unknown)!r}",
                "Take it out. Credentials belong in the environment or in storage options.",
            )

    def _recognize(self) -> str | None:
        formats = self._registry.formats.values()
        ranked = sorted(formats, key=lambda format: (-format.priority, format.name))
        found, faults = recognize(self.storage, ranked)
        for name, cause in faults.items():
            log.warning("The format %s failed: %s", name, cause)
        return found

    def _detect(self) -> str:
        if name := self._recognize() or likely_format(self.storage):
            return name
        if not (self.storage.has_folder("") or self.storage.stat("")):
            raise TableNotFoundError("there is no such folder", "Check the path.")
        if any(file.name.endswith(".parquet") for file in self.storage.files()):
            raise TableNotFoundError(
                "this is a folder of plain Parquet files, which has no history",
                "Convert it to a table format, or point at the table's root folder.",
            )
        raise TableNotFoundError(
            "this is not a table of any installed format",
            "Point at the table's root folder; `tablewatch plugins` lists the formats.",
        )


class _NamedErrors:
    def __init__(self, table: str) -> None:
        self._table = table

    def __enter__(self) -> None:
        pass

    def __exit__(self, type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TablewatchError):
            error.table = error.table or self._table
        elif isinstance(error, Exception):
            # The cause is cut off because its text has not been redacted.
            raise TableError(
                f"the table cannot be read: {describe_error(error)}",
                "Try again; if it persists, check the table with its own engine.",
                self._table,
            ).with_traceback(error.__traceback__) from None
