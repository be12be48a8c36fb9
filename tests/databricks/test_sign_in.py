"""The SDK's ways to sign in, and the check that credentials go only to their own host."""

import os
from pathlib import Path

import pytest

from tablewatch import ConfigError, Table
from tablewatch_delta import DatabricksDeltaTableError
from tests.databricks.loopback.fixtures import running_workspace
from tests.support.delta import Log
from tests.support.watching import poll

pytestmark = pytest.mark.databricks


@pytest.fixture
def signed_out(workspace, monkeypatch):
    monkeypatch.delenv("DATABRICKS_HOST")
    monkeypatch.delenv("DATABRICKS_TOKEN")


def write_profile(name, host):
    Path(os.environ["DATABRICKS_CONFIG_FILE"]).write_text(
        f"[{name}]\nhost = {host}\ntoken = dapi-dummy-token\n"
    )


@pytest.mark.parametrize("profile", ["DEFAULT", "prod"])
def test_a_profile_signs_in(workspace, orders, route, watch, signed_out, profile):
    write_profile(profile, f"{workspace.address}/?o=123")
    named = {"profile": profile} if profile != "DEFAULT" else {}
    assert poll(watch(workspace.url(**route, **named))) == ["enrollment ->0"]


def test_oauth_signs_in_and_renews_its_token(workspace, orders, route, watch, monkeypatch):
    monkeypatch.delenv("DATABRICKS_TOKEN")
    monkeypatch.setenv("DATABRICKS_CLIENT_ID", "dummy-client")
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "dummy-client-secret")
    # So short that the SDK takes each token to be at its end.
    workspace.token_lifetime = 1
    watching = watch(workspace.url(**route))
    assert poll(watching) == ["enrollment ->0"]
    workspace.tokens.clear()
    orders.write()
    assert poll(watching) == ["new_version 0->1"]


def test_a_wrong_oauth_secret_is_a_clear_error(workspace, orders, watch, monkeypatch, route):
    monkeypatch.delenv("DATABRICKS_TOKEN")
    monkeypatch.setenv("DATABRICKS_CLIENT_ID", "dummy-client")
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "dummy-wrong-secret")
    if route:
        route = {"http_path": "/sql/1.0/warehouses/abc123"}
    with pytest.raises(DatabricksDeltaTableError, match=r"cannot sign in.*invalid_client"):
        poll(watch(workspace.url(**route, timeout="5s")))


def test_a_secret_that_is_withdrawn_is_not_retried(workspace, orders, watch, monkeypatch):
    monkeypatch.delenv("DATABRICKS_TOKEN")
    monkeypatch.setenv("DATABRICKS_CLIENT_ID", "dummy-client")
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "dummy-client-secret")
    workspace.token_lifetime = 1
    watching = watch(workspace.url(warehouse="analytics", timeout="20s"))
    poll(watching)
    monkeypatch.setattr("tests.databricks.loopback.server.CLIENT_SECRET", "another")
    with pytest.raises(DatabricksDeltaTableError, match=r"query failed.*invalid_client"):
        poll(watching)


def test_python_can_pass_the_sdks_settings(workspace, orders, watch, signed_out):
    config = {"host": workspace.host, "token": "dapi-dummy-token"}
    assert poll(watch(Table(workspace.url(), options={"sdk_config": config}))) == ["enrollment ->0"]
    with pytest.raises(ConfigError, match="no setting 'tokn'"):
        poll(watch(Table(workspace.url(), options={"sdk_config": {"tokn": "x"}})))


def test_hosts_match_in_any_letter_case(workspace, orders, route, watch, monkeypatch):
    monkeypatch.setenv("DATABRICKS_HOST", workspace.address.replace("127.0.0.1", "LocalHost"))
    url = workspace.url(**route).replace("127.0.0.1", "LOCALhost")
    assert poll(watch(url)) == ["enrollment ->0"]


@pytest.mark.parametrize("differs", ["name", "port"])
def test_nothing_is_sent_if_the_table_is_on_another_host(
    workspace, orders, route, watch, tmp_path, differs
):
    from tests.databricks.loopback.server import Workspace

    with Workspace(tmp_path) as other:
        renamed = workspace.url(**route).replace("127.0.0.1", "localhost")
        with pytest.raises(DatabricksDeltaTableError, match="credentials are for the host 127"):
            poll(watch(renamed if differs == "name" else other.url(**route)))
    assert workspace.requests == other.requests == []


def test_a_token_without_a_host_is_not_sent_to_the_tables(workspace, orders, watch, monkeypatch):
    monkeypatch.delenv("DATABRICKS_HOST")
    with pytest.raises(DatabricksDeltaTableError, match=r"no Databricks workspace.*_HOST"):
        poll(watch(workspace.url()))
    assert workspace.requests == []


def test_an_unknown_profile_is_named(workspace, orders, watch, signed_out):
    write_profile("prod", workspace.address)
    with pytest.raises(DatabricksDeltaTableError, match="has no prd profile"):
        poll(watch(workspace.url(profile="prd")))


def test_the_tables_of_a_workspace_share_one_sign_in(workspace, orders, watch):
    for name in ("a", "b", "c"):
        poll(watch(workspace.url(), name=name))
    assert workspace.requests.count("GET /.well-known/databricks-config") == 1


def test_a_replaced_token_is_picked_up_without_a_restart(
    workspace, orders, route, watch, signed_out
):
    write_profile("DEFAULT", workspace.address)
    watching = watch(workspace.url(**route))
    poll(watching)
    workspace.tokens = {"dapi-dummy-newer"}
    with pytest.raises(DatabricksDeltaTableError, match="does not accept the credentials"):
        poll(watching)
    profile = Path(os.environ["DATABRICKS_CONFIG_FILE"])
    profile.write_text(profile.read_text().replace("dummy-token", "dummy-newer"))
    assert poll(watching) == []


def test_a_host_that_is_configured_without_tls_works(tmp_path, monkeypatch, route, watch):
    with running_workspace(tmp_path, monkeypatch, tls=False) as workspace:
        workspace.register(Log(tmp_path / "orders").path)
        assert poll(watch(workspace.url(**route))) == ["enrollment ->0"]
