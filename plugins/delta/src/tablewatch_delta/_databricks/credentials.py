"""A table's temporary read credentials, and the storage that they open."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from tablewatch.plugin import Storage, hide_secrets, open_storage
from tablewatch_delta._databricks.catalog import Catalog, CatalogEntry
from tablewatch_delta._databricks.errors import USE_A_WAREHOUSE, DatabricksDeltaTableError

# For each kind of credential, obstore's names for its fields.
_S3 = {
    "access_key_id": "access_key_id",
    "secret_access_key": "secret_access_key",
    "session_token": "token",
}
_FIELDS = {
    "aws_temp_credentials": _S3,
    "r2_temp_credentials": _S3,
    "azure_user_delegation_sas": {"sas_token": "sas_token"},
    "azure_aad": {"aad_token": "token"},
    "gcp_oauth_token": {"oauth_token": "token"},
}
_RENEW_AHEAD_SECONDS = 600
# For a reply that names no expiry, or one that this machine's clock has already passed.
_ASSUMED_SECONDS = 60


class TableCredentials:
    """An obstore credential provider, so that even one long read outlives its first credential."""

    def __init__(self, catalog: Catalog, entry: CatalogEntry) -> None:
        self._catalog = catalog
        self._entry = entry
        self._lock = threading.Lock()
        self._reply: dict[str, Any] = {}
        self._credential: dict[str, Any] = {}
        self._renew_at = 0.0

    def __call__(self) -> dict[str, Any]:
        with self._lock:
            if time.time() >= self._renew_at:
                self._renew()
            return self._credential

    def open_storage(self, options: Mapping[str, Any]) -> Storage:
        self()
        url = self._reply.get("url") or self._entry.storage_location or ""
        parts, ours = urlsplit(url), {}
        if parts.scheme == "r2":
            url = f"s3://{parts.username}{parts.path}"
            ours = {"endpoint": f"https://{parts.hostname}", "region": "auto"}
        elif parts.scheme.startswith("s3") and not _names_a_region(options):
            ours = {"region": region} if (region := self._catalog.region) else {}
        # A catalog on one machine keeps tables on its disk, and needs no credentials for them.
        if not (parts.scheme == "file" or (parts.scheme and self._credential)):
            raise DatabricksDeltaTableError(
                "Unity Catalog gives no location, or credentials of a kind that is not known",
                f"Upgrade tablewatch-delta, or {USE_A_WAREHOUSE}.",
            )
        return open_storage(url, {**ours, **options, "credential_provider": self})

    def _renew(self) -> None:
        now = time.time()
        reply = self._catalog.read_credentials(self._entry.table_id)
        hide_secrets(reply)
        life = (reply.get("expiration_time") or 0) / 1000 - now
        life = life if life > 0 else _ASSUMED_SECONDS
        self._reply, self._credential = reply, {}
        self._renew_at = now + life - min(_RENEW_AHEAD_SECONDS, life / 2)
        if kind := next((each for each in _FIELDS if reply.get(each)), None):
            fields = {ours: reply[kind].get(theirs) for theirs, ours in _FIELDS[kind].items()}
            # obstore keeps a credential until this time, so it is told the time of renewal.
            self._credential = fields | {"expires_at": datetime.fromtimestamp(self._renew_at, UTC)}


def _names_a_region(options: Mapping[str, Any]) -> bool:
    names = {name.lower() for name in (*options, *os.environ)}
    return bool(names & {"region", "aws_region", "aws_default_region"})
