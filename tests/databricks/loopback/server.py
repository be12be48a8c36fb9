"""The workspace's front door: TLS, sign-in, Unity Catalog's REST API, and faults to play."""

import base64
import ipaddress
import json
import secrets
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.databricks.loopback.bucket import Bucket
from tests.databricks.loopback.tables import UnityTable
from tests.databricks.loopback.warehouse import Warehouse

TOKEN = "dapi-dummy-token"
CLIENT_ID, CLIENT_SECRET = "dummy-client", "dummy-client-secret"
HTTP_PATH = "/sql/1.0/warehouses/abc123"
_UNITY = "/api/2.1/unity-catalog"


class Workspace:
    def __init__(self, folder, tls=True):
        self.tables = {}
        self.warehouse = Warehouse(self.tables)
        self.bucket = Bucket(self.tables)
        #: "METHOD path" of every request but the bucket's.
        self.requests = []
        #: By the start of a path, what to do to its next requests: an HTTP status, or "drop".
        self.faults = {}
        self.tokens = {TOKEN}
        self.token_lifetime = 3600
        self.certificate = _write_certificate(folder / "workspace.pem")
        self._front, self._storage = _Server(self._answer), _Server(self._answer_for_bucket)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            self._front.socket = context.wrap_socket(
                self._front.socket, server_side=True, do_handshake_on_connect=False
            )
        self.host = f"127.0.0.1:{self._front.server_port}"
        self.address = f"{'https' if tls else 'http'}://{self.host}"
        self.storage_address = f"http://127.0.0.1:{self._storage.server_port}"

    def __enter__(self):
        for server in (self._front, self._storage):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        for server in (self._front, self._storage):
            server.shutdown()
            server.server_close()

    def environment(self):
        return {
            "DATABRICKS_HOST": self.address,
            "DATABRICKS_TOKEN": TOKEN,
            "DATABRICKS_CONFIG_FILE": str(self.certificate.with_name("databrickscfg")),
            "REQUESTS_CA_BUNDLE": str(self.certificate),
            "AWS_ENDPOINT_URL": self.storage_address,
        }

    def register(self, path, name=("main", "sales", "orders"), **fields):
        """Put a folder in the catalog. Doing it again stands for DROP and CREATE."""
        self.tables[name] = UnityTable(path, **fields)
        return self.tables[name]

    def url(self, name=("main", "sales", "orders"), **parameters):
        path = "/".join(quote(part, safe="") for part in name)
        query = f"?{urlencode(parameters, quote_via=quote)}" if parameters else ""
        return f"databricks://{self.host}/{path}{query}"

    def _answer_for_bucket(self, method, path, query, headers, body):
        return self.bucket.answer(unquote(path).removeprefix("/unity").lstrip("/"), query, headers)

    def _answer(self, method, path, query, headers, body):
        self.requests.append(f"{method} {path}")
        for start, faults in self.faults.items():
            if path.startswith(start) and faults and (fault := faults.pop(0)):
                status, content, _ = _error(fault, "TEMPORARILY_UNAVAILABLE", "Try again later")
                return None if fault == "drop" else (status, content, {"Retry-After": "0"})
        if path.startswith(("/.well-known/", "/oidc/")):
            return self._sign_in(path, headers)
        if headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return _error(401, "UNAUTHENTICATED", "Credential was not sent or is not valid")
        if path == HTTP_PATH:
            return 200, self.warehouse.answer(body), {"Content-Type": "application/x-thrift"}
        if path == "/api/2.0/sql/warehouses":
            analytics = {"id": "abc123", "name": "analytics", "odbc_params": {"path": HTTP_PATH}}
            return _json({"warehouses": [{"id": "other", "name": "finance"}, analytics]})
        if path == "/api/2.0/unity-catalog/temporary-table-credentials":
            return self._vend(**json.loads(body))
        return self._unity([unquote(each) for each in path.removeprefix(_UNITY).split("/")], query)

    def _sign_in(self, path, headers):
        oidc = f"{self.address}/oidc"
        if path == "/.well-known/databricks-config":
            return _json({"oidc_endpoint": oidc, "workspace_id": "123", "cloud": "AWS"})
        if path == "/oidc/.well-known/oauth-authorization-server":
            endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token"}
            return _json({name: f"{oidc}/v1/{end}" for name, end in endpoints.items()})
        pair = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if headers.get("Authorization") != f"Basic {pair}":
            return _json({"error": "invalid_client", "error_description": "Wrong secret"}, 401)
        token = secrets.token_hex(16)
        self.tokens.add(token)
        return _json(
            {"access_token": token, "token_type": "Bearer", "expires_in": self.token_lifetime}
        )

    def _vend(self, table_id, operation):
        table = next((each for each in self.tables.values() if each.id == table_id), None)
        if table is None or operation != "READ":
            return _error(404, "TABLE_DOES_NOT_EXIST", "No such table id")
        return _error(*table.refusal) if table.refusal else _json(self.bucket.vend(table))

    def _unity(self, path, query):
        match path[1:]:
            case ["metastore_summary"]:
                return _json({"region": "eu-north-1"})
            case ["schemas"]:
                names = {name[1] for name in self.tables if name[0] == query["catalog_name"]}
                return _page("schemas", [{"name": each} for each in sorted(names)], query)
            case ["tables"]:
                parent = query["catalog_name"], query["schema_name"]
                names = [name for name in self.tables if name[:2] == parent]
                return _page("tables", [_info(name, self.tables[name]) for name in names], query)
            case ["tables", full_name]:
                name = tuple(full_name.split("."))
                table = self.tables.get(name)
                if table is None or not table.exists:
                    return _error(404, "TABLE_DOES_NOT_EXIST", f"'{full_name}' does not exist.")
                if not table.readable:
                    return _error(403, "PERMISSION_DENIED", "User does not have SELECT on Table.")
                return _json(_info(name, table))
            case ["delta", "v1", "catalogs", catalog, "schemas", schema, "tables", name]:
                table = self.tables[catalog, schema, name]
                if table.latest_version is not None:
                    return _json(_ratified(table))
        return _error(404, "ENDPOINT_NOT_FOUND", "No API found")


def _info(name, table):
    fields = {"name": name[2], "table_id": table.id, "table_type": table.type}
    if table.type == "VIEW":
        return fields
    return fields | {"data_source_format": table.format, "storage_location": table.location}


def _ratified(table):
    commits = [
        {
            "version": int(file.name[:20]),
            "file-name": file.name,
            "file-size": file.stat().st_size,
            "file-modification-timestamp": file.stat().st_mtime_ns // 10**6,
        }
        for file in reversed(table.staged)
    ]
    latest = {"latest-table-version": table.latest_version}
    return {"metadata": {"table-uuid": table.id}, "commits": commits} | latest


def _page(what, items, query):
    at = int(query.get("page_token", 0))
    more = {"next_page_token": str(at + 2)} if at + 2 < len(items) else {}
    return _json({what: items[at : at + 2]} | more)


def _json(value, status=200):
    return status, json.dumps(value).encode(), {"Content-Type": "application/json"}


def _error(status, code, message):
    return _json({"error_code": code, "message": message}, status)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        reply = self.server.answer(self.command, url.path, query, self.headers, body)
        if reply is None:
            self.close_connection = True
            return
        status, content, headers = reply
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = respond


def _write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path
