"""Enough of S3 to read tables. It admits only a live temporary credential for that table."""

import secrets
import time
from datetime import UTC, datetime
from email.utils import formatdate
from xml.sax.saxutils import escape


class Bucket:
    def __init__(self, tables):
        self.tables = tables
        #: By session token: the catalog's table id, and the time of expiry.
        self.credentials = {}
        self.lifetime = 3600
        self.denied = 0
        self.regions = set()

    def vend(self, table):
        token, expiry = secrets.token_hex(16), time.time() + self.lifetime
        self.credentials[token] = table.id, expiry
        keys = {"access_key_id": "ASIATEMPORARY", "secret_access_key": secrets.token_hex(16)}
        return {
            "aws_temp_credentials": keys | {"session_token": token},
            "expiration_time": int(expiry * 1000),
            "url": table.location,
        }

    def answer(self, key, query, headers):
        """Give a status, a body and headers."""
        table_id, expiry = self.credentials.get(headers.get("x-amz-security-token"), (None, 0))
        table = next((each for each in self.tables.values() if each.id == table_id), None)
        root = f"tables/{table_id}/"
        if not table or time.time() > expiry or not (key or query["prefix"]).startswith(root):
            self.denied += 1
            return 403, b"<Error><Code>ExpiredToken</Code></Error>", {}
        self.regions.add(headers["Authorization"].split("/")[2])
        if not key:
            return 200, _listing(table.path, root, query).encode(), {}
        file = table.path / key.removeprefix(root)
        if not file.is_file():
            return 404, b"<Error><Code>NoSuchKey</Code></Error>", {}
        content, stat = file.read_bytes(), file.stat()
        reply = {"ETag": _etag(stat), "Last-Modified": formatdate(int(stat.st_mtime), usegmt=True)}
        if "Range" not in headers:
            return 200, content, reply
        first, last = headers["Range"].removeprefix("bytes=").split("-")
        part = content[int(first) : int(last) + 1 if last else None]
        span = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return 206, part, reply | {"Content-Range": span}


def _etag(stat):
    return f'"{stat.st_ino}-{stat.st_mtime_ns}"'


def _listing(folder, root, query):
    prefix, entries = query["prefix"], set()
    # A writer's hidden draft is renamed while it is listed, and no bucket would show it.
    for file in (folder / prefix.removeprefix(root)).rglob("[!.]*"):
        key = root + file.relative_to(folder).as_posix()
        if not file.is_file() or key <= query.get("start-after", ""):
            continue
        child, deeper, _ = key.removeprefix(prefix).partition("/")
        if deeper and "delimiter" in query:
            name = escape(f"{prefix}{child}/")
            entries.add(f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
            continue
        stat = file.stat()
        modified = datetime.fromtimestamp(int(stat.st_mtime), UTC).isoformat()
        entries.add(
            f"<Contents><Key>{escape(key)}</Key><Size>{stat.st_size}</Size>"
            f"<ETag>{_etag(stat)}</ETag><LastModified>{modified}</LastModified></Contents>"
        )
    return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>"
