"""A SQL catalog, and read-only REST and Hive servers on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from tablewatch import Table

ROWS = pa.table({"id": [1]})


def sql_catalog(folder):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("sales")
    return catalog


def named(url="iceberg://lake/sales.orders", **properties):
    return Table(url, options={"catalog": properties})


def append(table, **options):
    table.append(ROWS, **options)
    return str(table.metadata.snapshots[-1].snapshot_id)


def compact(table):
    """pyiceberg cannot compact, so commit a `replace` snapshot of the same files."""
    head = table.current_snapshot()
    fields = {
        "snapshot_id": table.metadata.new_snapshot_id(),
        "parent_snapshot_id": head.snapshot_id,
        "sequence_number": table.metadata.next_sequence_number(),
        "timestamp_ms": table.metadata.last_updated_ms + 1,
        "summary": Summary(Operation.REPLACE, **head.summary.additional_properties),
    }
    ref = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=fields["snapshot_id"])
    table.catalog.commit_table(
        table, (), (AddSnapshotUpdate(snapshot=head.model_copy(update=fields)), ref)
    )
    table.refresh()


def expire(table):
    heads = {ref.snapshot_id for ref in table.metadata.refs.values()}
    old = [each.snapshot_id for each in table.snapshots() if each.snapshot_id not in heads]
    table.maintenance.expire_snapshots().by_ids(old).commit()


class RestServer(ThreadingHTTPServer):
    """`requests` holds (path, status). With `token` set it is required, and OAuth hands it out."""

    def __init__(self, catalog):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.catalog, self.requests = catalog, []
        self.etags, self.token, self.reply, self.config = True, None, None, {}
        #: The headers of each GET, and the replies to give before any other.
        self.headers, self.refusals = [], []
        #: While this is clear, the token endpoint is silent.
        self.signs_in = threading.Event()
        self.signs_in.set()
        self.uri = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.signs_in.wait()
        self.send(200, {"access_token": self.server.token, "token_type": "bearer"})

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.headers.append(self.headers)
        if server.refusals:
            return self.send(*server.refusals.pop())
        if server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            return self.fail(401)
        if server.reply:
            return self.send(*server.reply())
        try:
            return self.route([unquote(part) for part in url.path.split("/")[2:]], url.query)
        except (NoSuchNamespaceError, NoSuchTableError):
            return self.fail(404)

    def route(self, parts, query):
        catalog = self.server.catalog
        match parts:
            case ["config"]:
                self.send(200, {"defaults": {}, "overrides": {"prefix": "main"}})
            case ["main", "namespaces"]:
                parent = [each.split("\x1f") for each in parse_qs(query).get("parent", [])]
                self.send(200, {"namespaces": catalog.list_namespaces(*map(tuple, parent))})
            case ["main", "namespaces", namespace, "tables"]:
                found = catalog.list_tables(tuple(namespace.split("\x1f")))
                names = [{"namespace": each[:-1], "name": each[-1]} for each in found]
                self.send(200, {"identifiers": names})
            case ["main", "namespaces", namespace, "tables", name]:
                location = catalog.load_table((*namespace.split("\x1f"), name)).metadata_location
                etag = f'W/"{hashlib.sha256(location.encode()).hexdigest()}"'
                headers = {"ETag": etag} if self.server.etags else {}
                if self.headers.get("If-None-Match") == etag:
                    return self.send(304, b"", headers)
                metadata = json.loads(Path(location.removeprefix("file://")).read_bytes())
                reply = {"metadata-location": location, "metadata": metadata}
                self.send(200, {**reply, "config": self.server.config}, headers)
            case _:
                self.fail(400)
        return None

    def fail(self, status):
        self.send(status, {"error": {"message": "refused", "type": "Error", "code": status}})

    def send(self, status, body, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.server.requests.append((self.path, status))
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def hive_metastore(locations):
    """Gives the URI of a Thrift server that knows {(database, table): metadata location}."""
    from hive_metastore import ThriftHiveMetastore, ttypes
    from thrift.protocol.TBinaryProtocol import TBinaryProtocol
    from thrift.transport.TTransport import TBufferedTransport, TFileObjectTransport

    class Metastore(StreamRequestHandler):
        def handle(self):
            requests = TBinaryProtocol(TFileObjectTransport(self.rfile))
            replies = TBinaryProtocol(TBufferedTransport(TFileObjectTransport(self.wfile)))
            with suppress(EOFError):
                while True:
                    ThriftHiveMetastore.Processor(self).process(requests, replies)

        def get_table(self, *name):
            if name not in locations:
                raise ttypes.NoSuchObjectException("no such table")
            return ttypes.Table(parameters={"metadata_location": locations[name]})

        def get_table_req(self, request):
            return ttypes.GetTableResult(self.get_table(request.dbName, request.tblName))

    with ThreadingTCPServer(("127.0.0.1", 0), Metastore) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"thrift://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
