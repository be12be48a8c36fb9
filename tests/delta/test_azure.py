"""A Delta table in Azure Blob Storage, on Microsoft's emulator."""

import base64
import hmac
import os
import shutil
import socket
import subprocess
from email.utils import formatdate
from urllib.request import Request, urlopen

import pytest
from obstore.store import from_url

from tablewatch import ChangeSet, Table, TableError
from tests.support.delta import append, compact
from tests.support.servers import free_port, tool_folder, wait_until
from tests.support.watching import poll

pytestmark = pytest.mark.azure

KEY = base64.b64encode(b"a dummy account key").decode()
URL = "abfss://lake@account.dfs.core.windows.net/sales/orders"


@pytest.fixture
def azurite(tmp_path):
    """The storage options of a running emulator that has the container `lake`."""
    with tool_folder("azurite") as folder:
        program = folder / "node_modules/.bin/azurite-blob"
        if not program.exists():
            quietly = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run(
                ["npm", "install", *quietly, "--prefix", folder, "azurite@3.35.0"], check=True
            )
    port = free_port()
    flags = ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
    with subprocess.Popen(
        [shutil.which("node"), program, *flags, "--blobHost", "127.0.0.1", "--blobPort", str(port)],
        env=os.environ | {"AZURITE_ACCOUNTS": f"account:{KEY}"},
        cwd=tmp_path,
    ) as process:
        try:
            wait_until(lambda: is_listening(port), "Azurite")
            endpoint = f"http://127.0.0.1:{port}/account"
            create_container(endpoint)
            yield {"azure_storage_endpoint": endpoint, "azure_storage_account_key": KEY}
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def create_container(endpoint):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed = "\n".join([*lines, "/account/account/lake", "restype:container"])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
    headers["Authorization"] = f"SharedKey account:{signature.decode()}"
    urlopen(Request(f"{endpoint}/lake?restype=container", headers=headers, method="PUT")).close()


def test_a_tables_life_in_azure(azurite, watching, tmp_path):
    # deltalake relies on a listing option that the emulator ignores, so it writes to disk.
    local, remote = (
        tmp_path / "orders",
        from_url(URL, **azurite, client_options={"allow_http": True}),
    )

    def upload():
        for file in (each for each in local.rglob("*") if each.is_file()):
            remote.put(file.relative_to(local).as_posix(), file)

    watch = watching(Table(URL, storage_options=azurite))
    append(local, 1)
    upload()
    assert (poll(watch), poll(watch)) == (["enrollment ->0"], [])
    append(local, 2)
    compact(local)
    upload()
    assert (poll(watch), poll(watch)) == (["new_version 0->1"], [])

    changes = ChangeSet.between(watch.table, 0).read(storage_options=azurite)
    assert changes.read_all().to_pylist() == [{"id": 2, "_change_type": "insert"}]

    wrong = azurite | {"azure_storage_account_key": base64.b64encode(b"wrong").decode()}
    with pytest.raises(TableError, match="is denied"):
        Table(URL, storage_options=wrong).history()
