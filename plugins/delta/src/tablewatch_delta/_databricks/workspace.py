"""Signs in to a workspace the SDK's way, once the credentials are known to be for that host."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from databricks.sdk.config import Config
from databricks.sdk.core import ApiClient
from databricks.sdk.errors import PermissionDenied, Unauthenticated
from databricks.sdk.errors.base import DatabricksError

from tablewatch import ConfigError, TablewatchError
from tablewatch.plugin import describe_error, hide_secrets
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.errors import DatabricksDeltaTableError
from tablewatch_delta._databricks.settings import Settings

# A REST call waits for no warehouse, and a watch polls again soon.
_REST_SECONDS = 30
# What Config takes besides its settings. It passes over a misspelt name in silence.
_OBJECTS = {"credentials_strategy", "custom_headers", "http_adapter", "product", "product_version"}
_SIGN_IN = (
    "Set DATABRICKS_HOST with DATABRICKS_TOKEN, or with DATABRICKS_CLIENT_ID and "
    "DATABRICKS_CLIENT_SECRET; or name a profile of ~/.databrickscfg with ?profile=NAME."
)


class Workspace:
    """Signs in on first use, and again after a rejection, when a token may have been replaced."""

    # The open tables of a workspace share one sign-in and its connections.
    _shared: ClassVar[WeakValueDictionary[object, Workspace]] = WeakValueDictionary()

    def __init__(self, host: str, sdk_config: dict[str, Any]) -> None:
        self._host = host
        self._sdk_config = sdk_config
        self._lock = threading.Lock()
        self._signed_in: tuple[Config, ApiClient] | None = None

    @classmethod
    def of(cls, host: str, settings: Settings) -> Workspace:
        seconds = int(min(settings.timeout, _REST_SECONDS))
        given = {"retry_timeout_seconds": seconds, "http_timeout_seconds": seconds}
        given |= settings.sdk_config
        # Only plain values can be told to be the same; an object stands for itself.
        values = [(name, v if isinstance(v, str | int) else id(v)) for name, v in given.items()]
        environment = [item for item in os.environ.items() if item[0].startswith("DATABRICKS_")]
        key = (host, frozenset(values), frozenset(environment))
        return cls._shared.setdefault(key, cls(host, given))

    @property
    def config(self) -> Config:
        return self._sign_in()[0]

    @property
    def client(self) -> ApiClient:
        return self._sign_in()[1]

    def sign_out(self) -> None:
        self._signed_in = None

    @contextmanager
    def rest_errors(self) -> Iterator[None]:
        """Words the failures that any REST call can meet."""
        try:
            yield
        except TablewatchError:
            raise
        except DatabricksError as error:
            # A bad token is answered with 403 too.
            if isinstance(error, Unauthenticated) or is_bad_token(str(error)):
                self.sign_out()
                raise errors.rejected(cause(error)) from None
            if isinstance(error, PermissionDenied):
                raise errors.forbidden(cause(error)) from None
            raise DatabricksDeltaTableError(
                f"the workspace refuses the request ({cause(error)})",
                "Check the URL, then try again.",
            ) from None
        except OSError as error:
            raise DatabricksDeltaTableError(
                f"the workspace does not answer ({cause(error.__cause__ or error)})",
                "Check the host and the network, then try again.",
            ) from None

    def _sign_in(self) -> tuple[Config, ApiClient]:
        with self._lock:
            if (signed_in := self._signed_in) is None:
                with self.rest_errors():
                    config = _config(self._host, self._sdk_config)
                signed_in = self._signed_in = config, ApiClient(config)
            return signed_in


def is_bad_token(message: str) -> bool:
    return any(text in message.lower() for text in ("invalid access token", "token is expired"))


def cause(error: BaseException) -> str:
    """Without the dump of the configuration that the SDK appends."""
    return describe_error(error).partition(". Config: ")[0].rstrip(".")


def _config(host: str, given: dict[str, Any]) -> Config:
    if unknown := given.keys() - {each.name for each in Config.attributes()} - _OBJECTS:
        raise ConfigError(
            f"sdk_config has no setting {min(unknown)!r}", "See databricks.sdk.config.Config."
        )

    class CheckedConfig(Config):
        """Making a Config makes requests; these are the two steps that do."""

        def _resolve_host_metadata(self) -> None:
            _check_host(self.host, host)
            super()._resolve_host_metadata()

        def init_auth(self) -> None:
            _check_host(self.host, host)
            hide_secrets(self.as_dict())
            Config.init_auth(self)

    try:
        config = CheckedConfig(**given)
        # A wrong secret shows here, and not as a failed request that is worth retrying.
        config.authenticate()
    except TablewatchError:
        raise
    except ValueError as error:
        raise DatabricksDeltaTableError(f"cannot sign in ({cause(error)})", _SIGN_IN) from None
    return config


def _check_host(configured: str | None, host: str) -> None:
    # The table's host is never filled in, or any URL could have the token sent to it.
    if not configured:
        raise DatabricksDeltaTableError("no Databricks workspace is configured", _SIGN_IN)
    ours, theirs = urlsplit(configured), urlsplit(f"//{host}")
    if ours.hostname != theirs.hostname or theirs.port not in (None, ours.port):
        raise DatabricksDeltaTableError(
            f"the credentials are for the host {ours.netloc}, but the table is on {host}",
            "Use that workspace's DATABRICKS_HOST, profile or connection. Nothing was sent.",
        )
