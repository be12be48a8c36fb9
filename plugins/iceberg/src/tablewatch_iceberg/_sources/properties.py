"""A catalog's file properties, as the storage options that core takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tablewatch.plugin import split_url

#: The properties by which a catalog's client uses `StorageFileIO`, with a table's own options.
OUR_FILE_IO = "tablewatch_iceberg._sources.file_io.StorageFileIO"
GIVEN_OPTIONS = "tablewatch.storage-options"
#: For each store, the option that each property stands for. Of two for one option, the later wins.
_OPTIONS = {
    "s3": {
        **{
            f"{prefix}.{name}": name.replace("-", "_")
            for prefix in ("client", "s3")
            for name in ("region", "access-key-id", "secret-access-key", "session-token")
        },
        "s3.endpoint": "endpoint",
        "s3.proxy-uri": "proxy_url",
        "s3.anonymous": "skip_signature",
        "s3.server-side-encryption": "server_side_encryption",
        "s3.sse-kms-key-id": "sse_kms_key_id",
    },
    "gs": {"gcs.oauth2.token": "bearer_token", "gcs.service.host": "base_url"},
    "abfss": {
        **{
            f"adls.{name}": name.replace("-", "_")
            for name in ("account-key", "tenant-id", "client-id", "client-secret", "token")
        },
        "adls.sas-token": "sas_key",
        "adls.anon": "skip_signature",
    },
}
_TIMEOUTS = {"s3.connect-timeout": "connect_timeout", "s3.request-timeout": "read_timeout"}
_REGION_VARIABLES = {"AWS_REGION", "AWS_DEFAULT_REGION"}
#: These have no counterpart among the storage options.
_ONLY_PYICEBERG = {
    "s3": (
        *("s3.signer", "s3.role-arn", "client.role-arn", "s3.profile-name", "client.profile-name"),
        *("s3.resolve-region", "s3.force-virtual-addressing"),
    ),
    "gs": ("gcs.requester-pays", "gcs.session-kwargs"),
    "abfss": (
        *("adls.connection-string", "adls.credential", "adls.account-host"),
        *("adls.blob-storage-authority", "adls.dfs-storage-authority"),
    ),
}


def storage_options(properties: Mapping[str, Any], store: str) -> dict[str, Any] | None:
    """The options for a store such as `s3://lake`, or None if only pyiceberg can reach it."""
    url = split_url(store)
    given = {
        name: value for name, value in properties.items() if value not in (None, "", OUR_FILE_IO)
    }
    if url.scheme not in _OPTIONS or any(
        str(given.get(name, False)).lower() != "false"
        for name in ("py-io-impl", *_ONLY_PYICEBERG[url.scheme])
    ):
        return None
    # Catalogs vend a signature under the account's host, or its bare name.
    host = url.host.rpartition("@")[2]
    names = _OPTIONS[url.scheme]
    if url.scheme == "abfss":
        names = names | {f"adls.sas-token.{each}": "sas_key" for each in (host.split(".")[0], host)}
    options = {option: str(given[name]) for name, option in names.items() if name in given}
    if url.scheme == "s3":
        regions = options.keys() & {"region", "endpoint"} or {*os.environ} & _REGION_VARIABLES
        if options and not regions:
            return None  # pyiceberg asks S3 where a bucket lies.
        if "://" not in options.get("endpoint", "://"):
            options["endpoint"] = f"https://{options['endpoint']}"
        for name in _TIMEOUTS.keys() & given:
            options[_TIMEOUTS[name]] = f"{float(given[name]) * 1000:.0f}ms"
    return options
