"""A table's name, as a URL, in SQL and in a REST path."""

from __future__ import annotations

import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from tablewatch import ConfigError

_HOST = re.compile(r"(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?")
# Nothing else is escaped, so that the URL equals the URI of the table's Airflow asset.
_SPECIAL_IN_URL = re.compile(r"[%/?#\x00-\x20\x7f]")
_FORM = "Write databricks://<host>/<catalog>/<schema>/<table>."


class TableName(NamedTuple):
    """In lower case, as Unity Catalog keeps it."""

    host: str
    catalog: str
    schema: str
    table: str

    @classmethod
    def parse(cls, url: str) -> Self:
        host, *parts = url.partition("://")[2].split("/")
        if len(parts) != 3 or not all(parts):
            raise ConfigError("the URL does not name a catalog, a schema and a table", _FORM)
        host = host.lower().removesuffix(":443")
        if not _HOST.fullmatch(host):
            raise ConfigError(f"{host!r} is not a workspace's host name", _FORM)
        return cls(host, *(unquote(part).lower() for part in parts))

    @property
    def url(self) -> str:
        parts = (_SPECIAL_IN_URL.sub(lambda at: quote(at[0], safe=""), part) for part in self[1:])
        return f"databricks://{self.host}/{'/'.join(parts)}"

    @property
    def identifier(self) -> str:
        return ".".join("`" + part.replace("`", "``") + "`" for part in self[1:])

    @property
    def literal(self) -> str:
        """The identifier as a SQL string, which is how `table_changes` takes it."""
        return "'" + self.identifier.replace("\\", "\\\\").replace("'", "\\'") + "'"

    @property
    def in_path(self) -> list[str]:
        """The three parts, escaped: the SDK puts names into request paths as they are."""
        return [quote(part, safe="") for part in self[1:]]
