"""An opt-in check against a real workspace. docs/databricks.md says how to run it."""

import os
import uuid

import pytest

from tablewatch import ChangeSet, Table, TableNotFoundError
from tests.support.watching import accept, poll

pytestmark = pytest.mark.live


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("through", ["warehouse", "storage"])
def test_a_real_workspace_behaves_as_the_loopback_one(watch, monkeypatch, through):
    schema = os.environ.get("TABLEWATCH_LIVE_SCHEMA")
    warehouse = os.environ.get("TABLEWATCH_LIVE_WAREHOUSE")
    if not (schema and warehouse):
        pytest.skip("set TABLEWATCH_LIVE_SCHEMA and TABLEWATCH_LIVE_WAREHOUSE")
    from tablewatch_delta._databricks.names import TableName
    from tablewatch_delta._databricks.settings import Settings
    from tablewatch_delta._databricks.warehouse import Warehouse

    # The other tests' settings keep S3 on this machine.
    for variable in ("AWS_ENDPOINT_URL", "AWS_REGION"):
        monkeypatch.delenv(variable, raising=False)
    name = TableName.parse(f"{schema.rstrip('/')}/tablewatch_{uuid.uuid4().hex[:12]}")
    options = {"warehouse": warehouse} if through == "warehouse" else {}
    watching = watch(Table(name.url, options=options))
    create = (
        "CREATE TABLE {} (id INT, status STRING) TBLPROPERTIES (delta.enableChangeDataFeed = true)"
    )
    with Warehouse(name.host, Settings.parse({"warehouse": warehouse})) as session:

        def run(*statements):
            for each in statements:
                session.rows(each.format(name.identifier))

        try:
            run(create, "INSERT INTO {} VALUES (1, 'new')", "INSERT INTO {} VALUES (2, 'new')")
            assert [each.change for each in watching.poll(accept)] == ["enrollment"]

            run("OPTIMIZE {}", "ALTER TABLE {} SET TBLPROPERTIES (team = 'data')")
            run("DELETE FROM {} WHERE id = 99")
            assert poll(watching) == []

            run("UPDATE {} SET status = 'paid' WHERE id = 1", "OPTIMIZE {}")
            [event] = watching.poll(accept)
            assert (event.change, event.operation) == ("new_version", "UPDATE")
            rows = ChangeSet.from_event(event).read(key="id", options=options).read_all()
            assert {(row["status"], row["_change_type"]) for row in rows.to_pylist()} == {
                ("new", "update_preimage"),
                ("paid", "update_postimage"),
            }

            run("DROP TABLE {}")
            with pytest.raises(TableNotFoundError):
                poll(watching)
            run(create)
            assert [each.change for each in watching.poll(accept)] == ["recreated"]
        finally:
            run("DROP TABLE IF EXISTS {}")
