"""obstore clients, one for each bucket and identity."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from obstore.store import S3Store, from_url

from tablewatch._model.errors import TableError, TablewatchError
from tablewatch._model.text import describe_error
from tablewatch._storage.address import split_url
from tablewatch._storage.settings import named, store_arguments
from tablewatch._storage.sign_in import SignIn

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# A watch polls again soon, so it gives up long before obstore's default of three minutes.
_RETRY: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "abfss": "AZURE_", "az": "AZURE_"}
_NAMES_A_KEY_FILE = re.compile(
    r"(?:(?:credentials|config)_file|credentials|account(?:_path)?)$", re.I
)
_KEY_FILES = {
    "s3": ("~/.aws/credentials", "~/.aws/config"),
    "gs": ("~/.config/gcloud/application_default_credentials.json",),
}
_KEPT = 256


class Client(NamedTuple):
    store: ObjectStore
    sign_in: SignIn | None
    #: Held so that no other object can take the id of a provider that cannot be hashed.
    options: Mapping[str, Any]


_clients: dict[Hashable, Client] = {}
_lock = threading.Lock()


def shared_client(bucket: str, options: Mapping[str, Any]) -> Client:
    """Thousands of tables in one bucket share its connections.

    Ask before each request: when a variable or a file of keys has changed, so has the client.
    """
    scheme = split_url(bucket).scheme
    variables = {
        name: os.environ[name] for name in os.environ if name.startswith(_VARIABLES[scheme])
    }
    files = [
        str(path)
        for name, path in {**variables, **options}.items()
        if _NAMES_A_KEY_FILE.search(name)
    ]
    stamps = tuple(map(_stamp, (*files, *_KEY_FILES.get(scheme, ()))))
    key = bucket, _frozen(options), _frozen(variables), stamps
    with _lock:
        # Put back at the end, so that the first is the one that has gone unused the longest.
        client = _clients.pop(key) if key in _clients else _connect(bucket, options, variables)
        _clients[key] = client
        if len(_clients) > _KEPT:
            del _clients[next(iter(_clients))]
    return client


def _connect(bucket: str, options: Mapping[str, Any], variables: Mapping[str, str]) -> Client:
    scheme, name, _ = split_url(bucket)
    if not re.fullmatch(r"[\w.@:$-]+", name, re.ASCII):
        raise TableError(f"{name!r} cannot be a bucket's name", "Check the URL.")
    try:
        arguments = store_arguments(scheme, named(options), variables)
        provider = arguments.pop("credential_provider")
        sign_in: Any = SignIn(provider) if callable(provider) else provider
        arguments |= {"retry_config": _RETRY, "credential_provider": sign_in}
        # `from_url` respells the settings, and then does not know one of S3's.
        store = S3Store(name, **arguments) if scheme == "s3" else from_url(bucket, **arguments)
    except TablewatchError:
        raise
    except Exception as error:
        raise TableError(
            f"a storage option is wrong: {describe_error(error)}", "Use obstore's names and values."
        ) from None
    return Client(store, sign_in, dict(options))


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        stat = os.stat(os.path.expanduser(path))
        return stat.st_ctime_ns, stat.st_size
    return None


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((name, _frozen(each)) for name, each in value.items())
    return value if isinstance(value, Hashable) else id(value)
