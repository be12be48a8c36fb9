"""URLs and options of Unity Catalog tables, which are checked without the Databricks libraries."""

import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tablewatch import ConfigError, PluginError, Table
from tablewatch_delta._databricks.names import TableName

URL = "databricks://adb-1.example.test/main/sales/orders"


@pytest.mark.parametrize(
    "spelling",
    [
        "DATABRICKS://ADB-1.Example.Test/Main/SALES/Orders/",
        "databricks://adb-1.example.test:443/main/sales/%6Frders",
        f"{URL}?warehouse=My%20Warehouse&profile=prod&timeout=2m",
        f"{URL}?http_path=/sql/1.0/warehouses/abc",
    ],
)
def test_spellings_and_routes_name_one_table(spelling):
    assert Table(spelling).url == URL


@given(st.text(min_size=1))
def test_the_canonical_url_keeps_any_name(name):
    url = Table(f"{URL}{quote(name, safe='')}").url
    assert TableName.parse(url).table == f"orders{name}".lower()
    assert Table(url).url == url


def test_identifiers_are_quoted_whatever_they_hold():
    name = TableName("host", "a.b", "c`; --", "it's\\")
    assert name.identifier == "`a.b`.`c``; --`.`it's\\`"
    assert name.literal == "'`a.b`.`c``; --`.`it\\'s\\\\`'"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("databricks://host/main.sales.orders", "<catalog>/<schema>/<table>"),
        ("databricks://main/sales/orders", "does not name a catalog"),
        (f"{URL}/more", "does not name a catalog"),
        ("databricks://a host/main/sales/orders", "host name"),
        ("databricks://token:dapi123@host/main/sales/orders", "holds credentials"),
        (f"{URL}?token=dapi123", "no parameter 'token'"),
        (f"{URL}?warehouse=", "warehouse is ''"),
        (f"{URL}?warehouse=a&http_path=/sql/1.0/warehouses/b", "both warehouse and http_path"),
        (f"{URL}?http_path=abc123", "not a warehouse's HTTP path"),
        (f"{URL}?timeout=0s", "under a second"),
        (f"{URL}?timeout=soon", "soon"),
    ],
)
def test_a_wrong_url_is_explained(url, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Table(url).history()
    assert "dapi123" not in str(caught.value)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "databricks.sdk", None)
    with pytest.raises(PluginError, match=r"Install tablewatch-delta\[databricks\]"):
        Table(URL).history()


def test_naming_a_table_loads_no_databricks_library():
    script = (
        f"import sys, tablewatch, tablewatch_delta; tablewatch.Table({URL!r});"
        "print([name for name in sys.modules if name.startswith(('databricks', 'pyarrow'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
