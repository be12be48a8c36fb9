import pytest


@pytest.fixture
def engine(request):
    if request.param == "duckdb":
        return "duckdb"
    from tests.support.spark import spark_session

    return spark_session()


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"
