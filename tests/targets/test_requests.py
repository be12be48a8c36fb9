"""What a writer costs in an object store does not depend on the target's age."""

import pytest

from tablewatch.targets import Edit
from tablewatch_iceberg._target import expiry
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
