"""The options of a Unity Catalog table, which say how to reach it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tablewatch import ConfigError
from tablewatch.plugin import parse_duration

# A classic warehouse takes about five minutes to start.
_DEFAULT_TIMEOUT = "10m"
_HTTP_PATH = re.compile(r"/?sql/[\w./-]+(?:\?[\w=&-]+)?", re.ASCII)


@dataclass(frozen=True)
class Settings:
    warehouse: str | None
    http_path: str | None
    #: In seconds: how long one query may take, with its retries.
    timeout: float
    #: Keyword arguments for the SDK's `Config`.
    sdk_config: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        warehouse, http_path, profile = (
            _text(options, name) for name in ("warehouse", "http_path", "profile")
        )
        if warehouse and http_path:
            raise ConfigError("both warehouse and http_path are given", "Keep one of them.")
        if http_path and not _HTTP_PATH.fullmatch(http_path):
            raise ConfigError(
                f"{http_path!r} is not a warehouse's HTTP path",
                "Copy it from the warehouse's connection details: /sql/1.0/warehouses/<id>.",
            )
        given = options.get("timeout")
        timeout = parse_duration(_DEFAULT_TIMEOUT if given is None else given).total_seconds()
        if timeout < 1:
            raise ConfigError("the timeout is under a second", "Give a longer one, such as 5m.")
        sdk_config = dict(options.get("sdk_config") or {})
        if profile:
            sdk_config["profile"] = profile
        return cls(warehouse, http_path, timeout, sdk_config)

    @property
    def uses_warehouse(self) -> bool:
        return bool(self.warehouse or self.http_path)


def _text(options: Mapping[str, Any], name: str) -> str | None:
    value = options.get(name)
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise ConfigError(f"{name} is {value!r}", "Give it a name, or leave it out.")
    return value
