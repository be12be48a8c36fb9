import pytest

from tests.support.fixtures import log  # noqa: F401
from tests.support.fleet import Fleet


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)
