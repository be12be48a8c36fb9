"""In an object store a writer has one identity, and a cost that does not grow with age."""

import pytest

from tablewatch.targets import Edit
from tablewatch_iceberg._target import expiry
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.targets.support import Target, opener, rows

pytestmark = pytest.mark.s3


@pytest.mark.parametrize(("format", "usual", "most"), [("delta", 5, 9), ("iceberg", 8, 9)])
def test_requests_of_a_batch(bucket, s3_requests, monkeypatch, format, usual, most):
    monkeypatch.setattr(expiry, "_KEPT", 20)
    target, costs = Target(opener(f"{bucket}/target", format)), []
    target.batches([0])
    for id in range(1, 32):
        new = target.write(target.head(), rows(id))
        writer = target.open()
        s3_requests.clear()
        base = writer.read()
        assert (len(s3_requests), base.state, len(base.foreign)) == (2, str(id - 1), 0)
        writer.submit(base, Edit(rows(id).schema, str(id), [new], base.files))
        costs.append(len(s3_requests))
    assert (sorted(costs)[len(costs) // 2], max(costs)) == (usual, most)
    target.expect(rows(31))


@pytest.mark.parametrize("home", ["delta", "iceberg", "catalog"])
def test_every_file_is_reached_with_the_tables_own_identity(bucket, tmp_path, monkeypatch, home):
    keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    given = {"storage_options": {"credential_provider": lambda: keys | {"expires_at": None}}}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another")
    open = opener(f"{bucket}/target", home, **given)
    if home == "catalog":
        properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": bucket}
        open = opener("iceberg://lake/db.t", "iceberg", options={"catalog": properties}, **given)
    for target in (Target(open), Target(lambda: open().auxiliary())):
        target.batches(range(11))
        target.delete(0, 0)
        target.expect(rows(*range(1, 11)))
