"""Storage in S3, GCS and Azure, through obstore."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from obstore import exceptions

from tablewatch._model.errors import TableError
from tablewatch._model.text import describe_error, hide_secrets
from tablewatch._storage.base import CHUNK_SIZE, FileInfo, Storage
from tablewatch._storage.clients import shared_client

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_LIST_PAGE = 1000
_DENIED = re.compile(r"\b40[13] (?:Forbidden|Unauthorized)")
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")


class CloudStorage(Storage):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        hide_secrets(options)
        scheme, _, rest = url.partition("://")
        host, _, self._prefix = rest.partition("/")
        self._bucket = f"{scheme}://{host}"

    def stat(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError), self._errors(path):
            return _info(self._client.head(self._key(path)))
        return None

    def files(self, folder: str = "", *, after: str = "", before: str = "") -> list[FileInfo]:
        key = self._key(folder)
        with self._errors(folder):
            if after or before:
                objects = list(self._range(key, after, before))
            else:
                objects = list(self._client.list_with_delimiter(key or None)["objects"])
        direct = (each for each in objects if each["path"].rpartition("/")[0] == key)
        return sorted(map(_info, direct), key=lambda file: file.name)

    def folders(self, folder: str = "") -> list[str]:
        with self._errors(folder):
            listing = self._client.list_with_delimiter(self._key(folder) or None)
        return sorted(prefix.rpartition("/")[2] for prefix in listing["common_prefixes"])

    def has_folder(self, folder: str) -> bool:
        with self._errors(folder):
            return any(self._client.list(self._key(folder) or None, chunk_size=1))

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:
            return b""
        key = self._key(path)
        with self._errors(path):
            if length is not None:
                return bytes(self._client.get_range(key, start=start, length=length))
            options: Any = {"range": {"offset": start}} if start else None
            return bytes(self._client.get(key, options=options).bytes())

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._errors(path):
            for chunk in self._client.get(self._key(path)).stream(CHUNK_SIZE):
                yield bytes(chunk)

    @contextmanager
    def local_copy(self, path: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="tablewatch-") as folder:
            copy = os.path.join(folder, "copy")
            with open(copy, "wb") as file:
                file.writelines(self.chunks(path))
            yield copy

    @cached_property
    def _client(self) -> ObjectStore:
        return shared_client(self._bucket, self.options)

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".strip("/")

    def _range(self, key: str, after: str, before: str) -> Iterator[ObjectMeta]:
        offset, end = (f"{key}/{name}".lstrip("/") if name else None for name in (after, before))
        # S3 Express lists in no order, so there the end of the range does not end the listing.
        ordered = not self._bucket.endswith("--x-s3")
        for page in self._client.list(key or None, offset=offset, chunk_size=_LIST_PAGE):
            # Not every server honours the offset.
            later = (each for each in page if offset is None or each["path"] > offset)
            yield from (each for each in later if end is None or each["path"] < end)
            if ordered and end is not None and page[-1]["path"] >= end:
                return

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, exceptions.NotFoundError):
            raise FileNotFoundError(2, "No such file", f"{self.url}/{path}") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise _failure(error, self._bucket) from None


def _info(meta: ObjectMeta) -> FileInfo:
    modified = meta["last_modified"].timestamp()
    # A listing has milliseconds and quoted ETags where a HEAD may have neither.
    etag = (meta["e_tag"] or "").strip('"')
    return FileInfo(
        meta["path"].rpartition("/")[2], meta["size"], modified, f"{etag}-{modified // 1:.0f}"
    )


def _failure(error: Exception, bucket: str) -> TableError:
    # The reply's body can quote the request's signature, so only its code is passed on.
    text = str(error)
    if isinstance(error, exceptions.UnknownConfigurationKeyError):
        return TableError(f"a storage option is wrong: {text}", "Use obstore's names.")
    code = match.group(1) if (match := _ERROR_CODE.search(text)) else None
    denied = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, PermissionError)
    if isinstance(error, denied) or _DENIED.search(text):
        return TableError(
            f"access to {bucket} is denied" + (f" ({code})" if code else ""),
            "Check the credentials, and that they may list and read the table's folder.",
        )
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return TableError(f"{bucket} does not exist", "Check the URL and the endpoint.")
    return TableError(
        f"{bucket} cannot be read: {code or describe_error(error)}",
        "Check the endpoint, region and network, then try again.",
    )
