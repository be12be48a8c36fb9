"""obstore clients, one for each bucket and set of credentials."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from obstore.store import from_url

from tablewatch._model.errors import TableError
from tablewatch._model.text import describe_error

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# A watch polls again soon, so it gives up long before obstore's default of three minutes.
_RETRY: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
# The limit is on silence, not on the whole request: a commit can be hundreds of megabytes.
_CLIENT = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}
_CLIENT_SETTINGS = {*_CLIENT, "allow_http", "allow_invalid_certificates", "proxy_url"}
# Options that are shared with deltalake or boto3 may hold these, which obstore would refuse.
_NOT_OBSTORES = ("ec2_metadata_disabled", "s3_allow_unsafe_rename", "s3_locking_provider")
# With any of these, obstore finds its own way.
_AWS_CREDENTIALS = {
    "access_key_id",
    "container_credentials_full_uri",
    "container_credentials_relative_uri",
    "skip_signature",
    "web_identity_token_file",
}

_Settings = tuple[tuple[str, Any], ...]


def shared_client(bucket: str, options: Mapping[str, Any]) -> ObjectStore:
    """Thousands of tables in one bucket share its connections."""
    cloud = ("AWS_", "AZURE_", "GOOGLE_")
    environment = {name: os.environ[name] for name in os.environ if name.startswith(cloud)}
    return _client(bucket, _lowered(options), _lowered(environment))


def _lowered(settings: Mapping[str, Any]) -> _Settings:
    # deltalake's users write AWS_REGION where obstore's write region.
    names = {name.lower().removeprefix("aws_"): value for name, value in settings.items()}
    return tuple(sorted(item for item in names.items() if item[1] is not None))


@lru_cache(maxsize=256)
def _client(bucket: str, options: _Settings, environment: _Settings) -> ObjectStore:
    config = dict(options)
    provider = config.pop("credential_provider", None)
    client = _CLIENT | {name: config.pop(name) for name in _CLIENT_SETTINGS & config.keys()}
    if "endpoint_url" in config:
        config["endpoint"] = config.pop("endpoint_url")
    settings = dict(environment) | config
    for name in _NOT_OBSTORES:
        config.pop(name, None)
    # Whoever names a plain HTTP endpoint means it.
    if any("endpoint" in name and str(url).startswith("http:") for name, url in settings.items()):
        client.setdefault("allow_http", "true")
    if bucket.startswith("s3:") and provider is None and not _AWS_CREDENTIALS & settings.keys():
        provider = _aws_profile(settings)
    arguments: Any = {"config": config, "client_options": client, "credential_provider": provider}
    store: ObjectStore = from_url(bucket, retry_config=_RETRY, **arguments)
    return store


def _aws_profile(settings: Mapping[str, Any]) -> Any:
    """obstore reads neither ~/.aws nor AWS_EC2_METADATA_DISABLED; boto3 reads both."""
    advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE with boto3 installed."
    try:
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        if "profile" in settings or str(settings.get("ec2_metadata_disabled")).lower() == "true":
            raise TableError("no AWS credentials were found", advice) from None
        return None
    try:
        # boto3 renews a credential ten minutes before it expires, so a shorter life is safe.
        return Boto3CredentialProvider(ttl=timedelta(minutes=9))
    except Exception as error:
        raise TableError(
            f"no AWS credentials were found ({describe_error(error)})", advice
        ) from None
