import pytest

from tests.support.fixtures import watching  # noqa: F401
from tests.support.hudi import Timeline


@pytest.fixture(params=[6, 9], ids="version {}".format)
def timeline(request, tmp_path):
    return Timeline(tmp_path / "orders", request.param)
