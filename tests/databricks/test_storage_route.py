"""The route without a warehouse: temporary credentials, and catalog-managed tables."""

import time
import uuid

import pytest

from tablewatch import Table
from tablewatch_delta import DatabricksDeltaTableError
from tests.support.delta import add, info, protocol
from tests.support.watching import poll

pytestmark = pytest.mark.databricks

NAME = ("main", "sales", "orders")
LOOK_UP = "GET /api/2.1/unity-catalog/tables/main.sales.orders"


@pytest.fixture(autouse=True)
def no_warehouse_is_touched(workspace):
    yield
    assert not [each for each in workspace.requests if "/sql/" in each]


@pytest.fixture
def watching(workspace, orders, watch):
    watching = watch(workspace.url())
    poll(watching)
    workspace.requests.clear()
    return watching


def test_a_poll_asks_the_catalog_once_and_reuses_its_credentials(workspace, orders, watching):
    orders.write()
    assert poll(watching) + poll(watching) == ["new_version 0->1"]
    assert workspace.requests == [LOOK_UP, LOOK_UP]


def test_credentials_are_renewed_before_they_expire(workspace, orders, watch):
    workspace.bucket.lifetime = 3
    watching = watch(workspace.url())
    poll(watching)
    storage = watching.table.reader.storage()
    time.sleep(1.6)
    # With no poll in between, as in a long read of rows.
    assert storage.read("_delta_log/00000000000000000000.json") == orders.file(0).read_bytes()
    time.sleep(1.6)
    orders.write()
    assert poll(watching) == ["new_version 0->1"]
    assert len(workspace.bucket.credentials) >= 3
    assert workspace.bucket.denied == 0


def test_revoked_credentials_are_replaced_within_the_poll(workspace, orders, watching):
    workspace.bucket.credentials.clear()
    orders.write()
    assert poll(watching) == ["new_version 0->1"]


def test_credentials_reach_no_event_or_checkpoint(workspace, watching):
    stored = repr(watching.checkpoint())
    assert workspace.bucket.credentials
    assert not [each for each in (*workspace.bucket.credentials, "dapi") if each in stored]


def test_throttling_is_retried(workspace, orders, watching):
    workspace.faults["/api/"] = [429]
    orders.write()
    assert poll(watching) == ["new_version 0->1"]
    assert workspace.requests == [LOOK_UP, LOOK_UP]


def test_a_catalog_that_stays_down_is_an_error(workspace, orders, watch):
    workspace.faults["/api/"] = [503] * 100
    with pytest.raises(DatabricksDeltaTableError, match="does not answer"):
        poll(watch(workspace.url(timeout="1s")))


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((403, "PERMISSION_DENIED", "No EXTERNAL USE SCHEMA"), "grant EXTERNAL USE SCHEMA"),
        ((403, "PERMISSION_DENIED", "External access is off"), "metastore's external data access"),
        ((400, "INVALID_PARAMETER_VALUE", "It has a row filter"), "without row filters"),
    ],
)
def test_a_refusal_names_the_grant_and_the_option(workspace, orders, watch, refusal, advice):
    workspace.tables[NAME].refusal = refusal
    expected = f"{refusal[2]}.*{advice}.*warehouse=NAME"
    with pytest.raises(DatabricksDeltaTableError, match=expected):
        poll(watch(workspace.url()))


@pytest.mark.parametrize(
    ("environment", "options", "region"),
    [(None, {}, "eu-north-1"), ("us-west-2", {}, "us-west-2"), (None, {"region": "a-1"}, "a-1")],
)
def test_the_region_is_the_metastores_unless_one_is_set(
    workspace, orders, watch, monkeypatch, environment, options, region
):
    monkeypatch.delenv("AWS_REGION")
    if environment:
        monkeypatch.setenv("AWS_REGION", environment)
    poll(watch(Table(workspace.url(), storage_options=options)))
    assert workspace.bucket.regions == {region}


R2 = {"access_key_id": "a", "secret_access_key": "b", "session_token": "vended"}


@pytest.mark.parametrize(
    ("url", "credential", "endpoint", "sent"),
    [
        (
            "abfss://c@a.dfs.core.windows.net/t",
            {"azure_aad": {"aad_token": "vended"}},
            "endpoint",
            "Bearer vended",
        ),
        (
            "abfss://c@a.dfs.core.windows.net/t",
            {"azure_user_delegation_sas": {"sas_token": "sv=1&sig=vended"}},
            "endpoint",
            "vended",
        ),
        ("gs://c/t", {"gcp_oauth_token": {"oauth_token": "vended"}}, "base_url", "Bearer vended"),
        ("r2://c@a.r2.cloudflarestorage.com/t", {"r2_temp_credentials": R2}, "endpoint", "vended"),
    ],
    ids=["Entra", "SAS", "GCS", "R2"],
)
def test_each_clouds_credential_is_sent_to_its_storage(
    workspace, orders, url, credential, endpoint, sent
):
    from tablewatch_delta._databricks.catalog import Catalog
    from tablewatch_delta._databricks.credentials import TableCredentials
    from tablewatch_delta._databricks.names import TableName
    from tablewatch_delta._databricks.settings import Settings

    seen = {}

    def answer(key, query, headers):
        seen[key] = [*query.values(), *headers.values()]
        return 404, b"", {}

    workspace.bucket.vend = lambda table: {"url": url, **credential}
    workspace.bucket.answer = answer
    catalog = Catalog(workspace.host, Settings.parse({}))
    credentials = TableCredentials(catalog, catalog.look_up(TableName.parse(workspace.url())))
    options = {endpoint: workspace.storage_address, "allow_http": "true"}
    assert credentials.open_storage(options).stat("file") is None
    assert sent in seen["c/t/file"]


def test_an_unknown_kind_of_credential_never_falls_back_to_this_machines(workspace, orders, watch):
    workspace.bucket.vend = lambda table: {"url": table.location, "other_credentials": {"a": "b"}}
    with pytest.raises(DatabricksDeltaTableError, match="kind that is not known"):
        poll(watch(workspace.url()))
    assert workspace.bucket.denied == 0


class TestCatalogManaged:
    @pytest.fixture
    def table(self, workspace, orders):
        orders.commit(info("UPGRADE PROTOCOL"), protocol("catalogManaged"))
        workspace.tables[NAME].latest_version = 1
        return workspace.tables[NAME]

    @pytest.fixture
    def stage(self, orders, table):
        def stage(*actions, accepted=True):
            orders.commit(*actions or (info("WRITE"), add()))
            staged = orders.folder / "_staged_commits" / f"{orders.head:020}.{uuid.uuid4()}.json"
            staged.parent.mkdir(exist_ok=True)
            orders.file(orders.head).rename(staged)
            if accepted:
                table.staged.append(staged)
                table.latest_version = orders.head
            else:
                orders.head -= 1

        return stage

    def test_accepted_commits_fire_once_before_they_are_published(
        self, workspace, orders, table, stage, watch, caplog
    ):
        watching = watch(workspace.url())
        assert poll(watching) == ["enrollment ->1"]
        stage()
        stage(info("OPTIMIZE"), add(data_change=False))
        stage(accepted=False)
        assert poll(watching) == ["new_version 1->2"]
        assert poll(watching) + poll(watch(workspace.url())) == []
        for file in table.staged:
            file.rename(orders.file(int(file.name[:20])))
        table.staged.clear()
        assert poll(watching) == []
        stage()
        assert poll(watching) == ["new_version 2->4"]
        assert "lag" not in caplog.text

    def test_a_table_that_becomes_managed_is_followed(self, watching, stage):
        stage()
        assert poll(watching) == ["new_version 0->2"]

    def test_nothing_past_the_catalogs_version_is_read(self, workspace, orders, table, watch):
        orders.write()
        assert poll(watch(workspace.url())) == ["enrollment ->1"]

    def test_a_silent_catalog_is_an_error_even_if_the_log_looks_idle(self, workspace, table, watch):
        enrolled = watch(workspace.url())
        poll(enrolled)
        table.latest_version = None
        for each in (enrolled, watch(workspace.url(), name="new")):
            with pytest.raises(DatabricksDeltaTableError, match=r"log may lag.*warehouse=NAME"):
                poll(each)

    @pytest.mark.parametrize("unlisted", [0, 1])
    def test_a_commit_that_cannot_be_found_is_an_error(
        self, workspace, table, stage, watch, unlisted
    ):
        watching = watch(workspace.url())
        poll(watching)
        stage()
        stage()
        del table.staged[unlisted]
        with pytest.raises(DatabricksDeltaTableError, match="catalog is at version 3"):
            poll(watching)

    def test_a_table_that_drops_the_feature_needs_no_catalog(self, workspace, orders, table, watch):
        watching = watch(workspace.url())
        poll(watching)
        orders.commit(info("DROP FEATURE"), protocol())
        orders.write()
        table.latest_version = None
        assert poll(watching) == ["new_version 1->3"]
