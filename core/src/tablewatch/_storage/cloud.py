"""Storage in S3, GCS and Azure, through obstore."""

from __future__ import annotations

import copy
import io
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec.structs import replace
from obstore import exceptions, open_writer

from tablewatch._model.errors import TableError, TablewatchError
from tablewatch._model.text import describe_error, hide_secrets
from tablewatch._storage.address import split_url
from tablewatch._storage.base import CHUNK_SIZE, SMALL_FILE, FileInfo, WritableStorage
from tablewatch._storage.clients import shared_client
from tablewatch._storage.sign_in import SIGN_IN_AGAIN, SignIn

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_LIST_PAGE = 1000
_DENIED = re.compile(r"\b40[13] (?:Forbidden|Unauthorized)")
_TAKEN = (exceptions.AlreadyExistsError, exceptions.PreconditionError)
_CONFLICT_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 0)
# How obstore's errors name a provider, or the requests by which it signs in on its own.
_SIGNING_IN = re.compile(
    "credential provider|token request|AssumeRoleWithWebIdentity|/latest/api/token|TokenRequest"
)
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")


class CloudStorage(WritableStorage):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        hide_secrets(options)
        parts = split_url(url)
        self._bucket, self._prefix = parts.root, parts.path

    def stat(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError), self._request(path) as store:
            return _info(store.head(self._key(path)))
        return None

    def files(self, folder: str = "", *, after: str = "", before: str = "") -> list[FileInfo]:
        key = self._key(folder)
        with self._request(folder) as store:
            if after or before:
                objects = list(self._range(store, key, after, before))
            else:
                objects = list(store.list_with_delimiter(key or None)["objects"])
        direct = (each for each in objects if each["path"].rpartition("/")[0] == key)
        return sorted(map(_info, direct), key=lambda file: file.name)

    def folders(self, folder: str = "") -> list[str]:
        with self._request(folder) as store:
            listing = store.list_with_delimiter(self._key(folder) or None)
        return sorted(prefix.rpartition("/")[2] for prefix in listing["common_prefixes"])

    def walk(self, enters: Callable[[str], bool] = bool) -> list[FileInfo]:
        @cache
        def is_entered(folder: str) -> bool:
            return not folder or (is_entered(folder.rpartition("/")[0]) and enters(folder))

        key, found = self._key(""), []
        with self._request("") as store:
            for page in store.list(key or None, chunk_size=_LIST_PAGE):
                for each in page:
                    path = each["path"][len(key) :].lstrip("/")
                    if path and is_entered(path.rpartition("/")[0]):
                        found.append(replace(_info(each), name=path))
        return found

    def has_folder(self, folder: str) -> bool:
        with self._request(folder) as store:
            return any(store.list(self._key(folder) or None, chunk_size=1))

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:
            return b""
        key = self._key(path)
        with self._request(path) as store:
            if length is not None:
                return bytes(store.get_range(key, start=start, length=length))
            options: Any = {"range": {"offset": start}} if start else None
            return bytes(store.get(key, options=options).bytes())

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._request(path) as store:
            for chunk in store.get(self._key(path)).stream(CHUNK_SIZE):
                yield bytes(chunk)

    @contextmanager
    def local_copy(self, path: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="tablewatch-") as folder:
            local = os.path.join(folder, "copy")
            with open(local, "wb") as file:
                file.writelines(self.chunks(path))
            yield local

    def open(self, path: str, size: int | None = None) -> BinaryIO:
        if size is None:
            # The reply's header gives the size, so a small file needs no second request.
            with self._request(path) as store:
                reply = store.get(self._key(path))
                if (size := reply.meta["size"]) <= SMALL_FILE:
                    return io.BytesIO(reply.bytes())
        return super().open(path, size)

    def create(self, path: str) -> BinaryIO:
        return io.BufferedWriter(
            _Upload(lambda: self._request(path, "write"), self._key(path)), CHUNK_SIZE
        )

    def put(self, path: str, data: bytes, replace: bool) -> str:
        mode: Any = "overwrite" if replace else "create"
        for pause in _CONFLICT_PAUSES:
            with self._request(path, "write") as store, suppress(*_TAKEN):
                reply = store.put(self._key(path), data, mode=mode, use_multipart=False)
                return (reply["e_tag"] or "").strip('"')
            # A request that is retried after its answer was lost finds its own file. If there is
            # none, the answer was S3's 409: another write was under way, and may have failed.
            with suppress(FileNotFoundError):
                if self.read(path) == data:
                    return ""
                raise FileExistsError(path)
            time.sleep(pause)
        raise TableError(f"{self._bucket} keeps refusing a conditional write", "Run it again.")

    def delete(self, *paths: str) -> None:
        with suppress(FileNotFoundError), self._request("", "write") as store:
            store.delete(list(map(self._key, paths)))

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".strip("/")

    def _range(self, store: ObjectStore, key: str, after: str, before: str) -> Iterator[ObjectMeta]:
        offset, end = (f"{key}/{name}".lstrip("/") if name else None for name in (after, before))
        # S3 Express lists in no order, so there the end of the range does not end the listing.
        ordered = not self._bucket.endswith("--x-s3")
        for page in store.list(key or None, offset=offset, chunk_size=_LIST_PAGE):
            # Not every server honours the offset.
            later = (each for each in page if offset is None or each["path"] > offset)
            yield from (each for each in later if end is None or each["path"] < end)
            if ordered and end is not None and page[-1]["path"] >= end:
                return

    @contextmanager
    def _request(self, path: str, verb: str = "read") -> Iterator[ObjectStore]:
        store, sign_in, _ = shared_client(self._bucket, self.options)
        try:
            yield store
        except (FileNotFoundError, exceptions.NotFoundError) as error:
            if verb == "read" or "NoSuchBucket" not in str(error):
                raise FileNotFoundError(2, "No such file", f"{self.url}/{path}") from None
            raise _failure(error, self._bucket, verb, sign_in) from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise _failure(error, self._bucket, verb, sign_in) from None
        except BaseException as error:
            # Rust's panics are no `Exception`, and their class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            problem = f"no request can be made of its settings ({describe_error(error)})"
            raise TableError(problem, "Check the storage options and variables.") from None


class _Upload(io.RawIOBase):
    """obstore's writer as a standard file, with our errors."""

    def __init__(
        self, request: Callable[[], AbstractContextManager[ObjectStore]], key: str
    ) -> None:
        self._request, self._size = request, 0
        with request() as store:
            self._writer = open_writer(store, key)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        with self._request():
            self._writer.write(data := bytes(data))
        self._size += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._request():
                self._writer.close()


def _info(meta: ObjectMeta) -> FileInfo:
    modified = meta["last_modified"].timestamp()
    # A listing has milliseconds and quoted ETags where a HEAD may have neither.
    etag = (meta["e_tag"] or "").strip('"')
    return FileInfo(
        meta["path"].rpartition("/")[2], meta["size"], modified, f"{etag}-{modified // 1:.0f}"
    )


def _failure(error: Exception, bucket: str, verb: str, sign_in: SignIn | None) -> TablewatchError:
    # The reply's body can quote the request's signature, so only its code is passed on.
    text = str(error)
    code = match.group(1) if (match := _ERROR_CODE.search(text)) else None
    if _SIGNING_IN.search(text):
        # A copy, since each table that shares the client puts its own name on the error.
        if sign_in and sign_in.failure:
            return copy.copy(sign_in.failure)
        return TableError(f"signing in failed: {code or describe_error(error)}", SIGN_IN_AGAIN)
    if code in ("ExpiredToken", "InvalidToken", "TokenRefreshRequired"):
        return TableError(f"{bucket} no longer takes the session token ({code})", SIGN_IN_AGAIN)
    denied = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, PermissionError)
    if isinstance(error, denied) or _DENIED.search(text):
        return TableError(
            f"access to {bucket} is denied" + (f" ({code})" if code else ""),
            f"Check the credentials, and that they may list and {verb} the table's folder.",
        )
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return TableError(f"{bucket} does not exist", "Check the URL and the endpoint.")
    return TableError(
        f"{bucket} cannot be {'read' if verb == 'read' else 'written'}: "
        f"{code or describe_error(error)}",
        "Check the endpoint, region and network, then try again.",
    )
