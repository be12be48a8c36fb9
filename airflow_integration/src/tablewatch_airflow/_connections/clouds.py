"""obstore's settings for the connections of the Amazon, Google and Azure providers.

The fields are read directly, so those providers need not be installed. A field that selects an
identity which cannot be had here is refused: passing over it would read as someone else.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

from tablewatch import ConfigError
from tablewatch.plugin import install_advice


def aws_options(connection: Any, extra: Mapping[str, Any]) -> dict[str, Any]:
    if extra.get("assume_role_method", "assume_role") != "assume_role":
        _refuse(connection, extra, "assume_role_method")
    keys = {
        "access_key_id": connection.login or extra.get("aws_access_key_id"),
        "secret_access_key": connection.password or extra.get("aws_secret_access_key"),
        "session_token": extra.get("aws_session_token"),
    }

    def endpoint(service: str) -> Any:
        own = extra.get("service_config", {}).get(service, {})
        return own.get("endpoint_url", extra.get("endpoint_url"))

    options = {"region": extra.get("region_name"), "endpoint": endpoint("s3")}
    if extra.get("config_kwargs", {}).get("signature_version") == "unsigned":
        return options | {"skip_signature": "true"}
    if "role_arn" not in extra:
        return options | keys | {"profile": extra.get("profile_name")}
    session = {f"aws_{name}": value for name, value in keys.items() if value}
    session |= {name: extra[name] for name in ("profile_name", "region_name") if name in extra}
    role = {"RoleArn": extra["role_arn"], "RoleSessionName": "tablewatch"}
    role |= extra.get("assume_role_kwargs", {})
    provider = _AssumedRole(json.dumps(session), json.dumps(role), endpoint("sts"))
    return options | {"credential_provider": provider}


@dataclass(frozen=True)
class _AssumedRole:
    """obstore calls this whenever its credentials near their end.

    The arguments are held as JSON so that equal providers compare alike and share one client.
    """

    session: str = field(repr=False)
    role: str = field(repr=False)
    sts_endpoint: str | None

    def __post_init__(self) -> None:
        try:
            import boto3  # noqa: F401
        except ImportError:
            raise ConfigError(
                "a connection with role_arn needs boto3", install_advice("boto3")
            ) from None

    def __call__(self) -> Mapping[str, Any]:
        import boto3

        session = boto3.Session(**json.loads(self.session))
        region = session.region_name or os.environ.get("AWS_REGION", "us-east-1")
        sts = session.client("sts", region, endpoint_url=self.sts_endpoint)
        granted = sts.assume_role(**json.loads(self.role))["Credentials"]
        return {
            "access_key_id": granted["AccessKeyId"],
            "secret_access_key": granted["SecretAccessKey"],
            "token": granted["SessionToken"],
            "expires_at": granted["Expiration"].astimezone(UTC),
        }


def google_options(connection: Any, extra: Mapping[str, Any]) -> dict[str, Any]:
    _refuse(connection, extra, "credential_config_file", "impersonation_chain", "key_secret_name")
    key = extra.get("keyfile_dict")
    return {
        "service_account": extra.get("key_path"),
        "service_account_key": json.dumps(key) if isinstance(key, Mapping) else key,
        "skip_signature": "true" if extra.get("is_anonymous") else None,
    }


def azure_options(connection: Any, extra: Mapping[str, Any]) -> dict[str, Any]:
    _refuse(connection, extra, "key_path", "key_json")
    if text := extra.get("connection_string"):
        parts = dict(part.strip().partition("=")[::2] for part in text.split(";"))
        return {
            "account_name": parts.get("AccountName"),
            "account_key": parts.get("AccountKey"),
            "sas_key": parts.get("SharedAccessSignature"),
            "endpoint": parts.get("BlobEndpoint"),
        }
    # The host is an account's name, its domain name or its URL.
    host = connection.host or ""
    account = extra.get("account_name") or host.rpartition("://")[2].partition(".")[0]
    if tenant := extra.get("tenant_id") or extra.get("tenantId"):
        return {
            "account_name": account,
            "tenant_id": tenant,
            "client_id": connection.login,
            "client_secret": connection.password,
        }
    options = {"account_name": account or connection.login}
    if token := extra.get("sas_token"):
        return options | {"sas_key": token.rpartition("?")[2]}
    if key := extra.get("shared_access_key") or extra.get("account_key") or connection.password:
        return options | {"account_key": key}
    return options | {
        "client_id": extra.get("managed_identity_client_id"),
        "tenant_id": extra.get("workload_identity_tenant_id"),
    }


def _refuse(connection: Any, extra: Mapping[str, Any], *names: str) -> None:
    if given := extra.keys() & names:
        raise ConfigError(
            f"the connection {connection.conn_id!r} sets {min(given)}, which is not supported",
            "Use a connection with a key, or leave conn_id out to use the environment's identity.",
        )
