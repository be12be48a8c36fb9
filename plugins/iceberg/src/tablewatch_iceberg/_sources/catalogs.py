"""pyiceberg's catalog clients, one for each name and set of properties."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.utils.config import Config, merge_config

from tablewatch import (
    ConfigError,
    PluginError,
    Table,
    TableError,
    TableNotFoundError,
    TablewatchError,
)
from tablewatch.plugin import describe_error, hide_secrets, install_advice
from tablewatch_iceberg._metadata.names import join_name, split_name
from tablewatch_iceberg._sources.properties import GIVEN_OPTIONS, OUR_FILE_IO
from tablewatch_iceberg._sources.rest_client import RestClient

_WILDCARDS = frozenset("*?[")
_ASKED_DIRECTLY = ("dynamodb", "glue", "hive", "rest", "sql")
_clients: dict[str, Catalog] = {}
_locks: dict[str, threading.Lock] = {}


def open_catalog(table: Table, *, read_only: bool = False) -> tuple[Catalog, tuple[str, ...]]:
    """The shared client and the identifier of a table that is named `iceberg://...`."""
    name, identifier = split_name(table.location)
    return _shared_client(name, table.options, table.storage_options, read_only), identifier


def discover(pattern: str, options: Mapping[str, Any]) -> list[str]:
    """The tables that match a URL. A wildcard stays within one level of the namespace."""
    name, (*levels, tables) = split_name(pattern)
    catalog = _shared_client(name, options, {}, read_only=True)
    with catalog_errors(name):
        namespaces: list[tuple[str, ...]] = [()]
        for level in levels:
            namespaces = [each for parent in namespaces for each in _below(catalog, parent, level)]
        found = []
        for namespace in namespaces:
            try:
                found += catalog.list_tables(namespace)
            except exceptions.NoSuchNamespaceError:
                if not any(_WILDCARDS & set(level) for level in levels):
                    raise
    return sorted(join_name(name, each) for each in found if fnmatchcase(each[-1], tables))


@contextmanager
def catalog_errors(name: str) -> Iterator[None]:
    """Put a client's failure into words. The causes are cut off, since they may hold secrets."""
    denied = (
        exceptions.AuthorizationExpiredError,
        exceptions.ForbiddenError,
        exceptions.OAuthError,
        exceptions.UnauthorizedError,
    )
    try:
        yield
    except TablewatchError:
        raise
    except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError) as error:
        what = "table" if isinstance(error, exceptions.NoSuchTableError) else "namespace"
        raise TableNotFoundError(
            f"the catalog {name} has no such {what}",
            "Check the name. If the table is being recreated, poll again.",
        ) from None
    except (exceptions.NotInstalledError, ImportError) as error:
        # pyiceberg names its extras; for SQL it names one for each database.
        extras = re.findall(r"pyiceberg\[[\w-]+\]", str(error))
        missing = dict.fromkeys(extras) or [getattr(error, "name", None) or "pyiceberg"]
        raise PluginError(
            f"the catalog {name} needs a package that is missing", install_advice(*missing)
        ) from None
    except denied as error:
        raise TableError(
            f"the catalog {name} denies access: {describe_error(error)}",
            "Check its credentials, and that they may read the table.",
        ) from None
    except Exception as error:
        raise TableError(
            f"the catalog {name} cannot be read: {describe_error(error)}",
            "Check its properties and the network, then try again.",
        ) from None


def _below(catalog: Catalog, parent: tuple[str, ...], level: str) -> list[tuple[str, ...]]:
    if not _WILDCARDS & set(level):
        return [(*parent, level)]
    with suppress(exceptions.NoSuchNamespaceError):
        listing = catalog.namespaces if isinstance(catalog, RestClient) else catalog.list_namespaces
        children = listing(parent)
        return [each for each in children if each[:-1] == parent and fnmatchcase(each[-1], level)]
    return []


def _shared_client(
    name: str, options: Mapping[str, Any], storage_options: dict[str, Any], read_only: bool
) -> Catalog:
    properties = _properties(name, options)
    if _type(properties) not in (_ASKED_DIRECTLY if read_only else ("rest",)):
        # Here pyiceberg reads or writes the metadata files itself.
        properties = {"py-io-impl": OUR_FILE_IO, **properties, GIVEN_OPTIONS: storage_options}
    if read_only and _type(properties) == "sql":
        # Otherwise pyiceberg creates its own tables in whatever database it is pointed at.
        properties = {"init_catalog_tables": "false", **properties}
    # A forked process must not use its parent's connections.
    key = repr((os.getpid(), name, read_only, sorted(properties.items())))
    with _locks.setdefault(key, threading.Lock()), catalog_errors(name):
        if key not in _clients:
            _clients[key] = _connect(name, properties, read_only)
        return _clients[key]


def _properties(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    given = options.get("catalog") or {}
    if not isinstance(given, Mapping):
        raise ConfigError("the option catalog is not a mapping", "Give the catalog's properties.")
    try:
        # pyiceberg itself reads its configuration only once, when it is imported.
        configured = Config().get_catalog_config(name) or {}
    except Exception as error:
        raise ConfigError(
            f"pyiceberg's configuration cannot be read ({type(error).__name__})",
            "Check .pyiceberg.yaml and the PYICEBERG_ variables.",
        ) from None
    # pyiceberg takes every _ in a variable's name for a -, even in the catalog's name.
    prefix = f"PYICEBERG_CATALOG__{name.upper().replace('-', '_')}__"
    variables = {
        variable[len(prefix) :].lower().replace("__", ".").replace("_", "-"): value
        for variable, value in os.environ.items()
        if variable.upper().startswith(prefix)
    }
    properties: dict[str, Any] = merge_config({**configured, **variables}, dict(given))
    hide_secrets(properties)
    if not properties.keys() & {"uri", "type", "py-catalog-impl"}:
        raise ConfigError(
            f"the catalog {name} is not configured",
            f"Add it to .pyiceberg.yaml, or set {prefix}URI.",
        )
    return properties


def _type(properties: Mapping[str, Any]) -> str | None:
    if "py-catalog-impl" in properties:
        return None
    uri = str(properties.get("uri"))
    kinds = {"http": "rest", "thrift": "hive", "sqlite": "sql", "postgresql": "sql"}
    implied = next((kind for start, kind in kinds.items() if uri.startswith(start)), None)
    return str(properties.get("type") or "").lower() or implied


def _connect(name: str, properties: dict[str, Any], read_only: bool) -> Catalog:
    if _type(properties) == "rest" and "uri" in properties:
        return RestClient(name, properties, read_only)
    return load_catalog(name, **properties)
