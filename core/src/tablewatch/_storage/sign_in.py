"""Credential providers: callables that obstore asks whenever its credential nears its end."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from tablewatch._model.errors import TableError, TablewatchError
from tablewatch._model.text import describe_error, hide_secrets

_SET_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE with boto3 installed."
SIGN_IN_AGAIN = "Sign in again, or check the role, profile or connection that this table uses."
DEFAULT_REGION = "us-east-1"
# boto3 renews a credential ten minutes before it expires, so a shorter life is safe.
_BOTO3_LIFE = timedelta(minutes=9)


class SignIn:
    """Wraps a provider and keeps its failure, since obstore passes on only that there was one."""

    def __init__(self, provider: Callable[[], Any]) -> None:
        self._provider = provider
        self.failure: TablewatchError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)  # obstore reads `config` and `refresh_threshold`.

    def __call__(self) -> Any:
        try:
            credential = self._provider()
            if isinstance(credential, Mapping):
                hide_secrets(credential)
                _check_printable(credential)
        except TablewatchError as error:
            self.failure = error
            raise
        except Exception as error:
            self.failure = TableError(f"signing in failed: {describe_error(error)}", SIGN_IN_AGAIN)
            raise
        self.failure = None
        return credential


class FixedKeys:
    """Keys as a provider, since beside keys in its settings obstore would use any ambient token."""

    def __init__(self, secret: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        for name in ("access_key_id", "secret_access_key"):
            if name not in settings:
                raise TableError(f"the AWS credentials lack {name}", "Give both keys, or neither.")
        self._credential = {
            "access_key_id": settings["access_key_id"],
            "secret_access_key": secret["secret_access_key"],
            "token": secret.get("session_token"),
            "expires_at": None,
        }

    def __call__(self) -> dict[str, Any]:
        return self._credential


def aws_profile(name: str | None, settings: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A provider for boto3's own search, with the region and endpoint of the profile it finds.

    obstore reads neither ~/.aws nor AWS_EC2_METADATA_DISABLED; boto3 reads both.
    """
    try:
        from botocore.session import Session
    except ImportError:
        if "profile" in settings or str(settings.get("ec2_metadata_disabled")).lower() == "true":
            raise TableError("no AWS credentials were found", _SET_KEYS) from None
        return None, {}
    session = Session(profile=name)
    try:
        profile = session.get_scoped_config()
    except Exception as error:
        problem = f"no AWS credentials were found ({describe_error(error)})"
        raise TableError(problem, "Check the profile's name, and the files in ~/.aws.") from None
    # A role is assumed in the table's region. boto3 knows neither the options nor AWS_REGION.
    session.set_config_variable(
        "region", settings.get("region") or profile.get("region") or DEFAULT_REGION
    )

    def provide() -> dict[str, Any]:
        if (found := session.get_credentials()) is None:
            raise TableError("no AWS credentials were found", _SET_KEYS)
        key, secret, token, *_ = found.get_frozen_credentials()
        expiry = datetime.now(UTC) + _BOTO3_LIFE
        return {
            "access_key_id": key,
            "secret_access_key": secret,
            "token": token,
            "expires_at": expiry,
        }

    return provide, {"region": profile.get("region"), "endpoint": profile.get("endpoint_url")}


def _check_printable(credential: Mapping[str, Any]) -> None:
    for name in ("access_key_id", "token"):
        if isinstance(text := credential.get(name), str) and re.search("[^ -~]", text):
            raise TableError(f"the credential's {name} is not plain text", "Copy it again.")
