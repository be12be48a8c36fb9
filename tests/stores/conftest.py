import pytest

from tests.support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def state(request, tmp_path):
    """What `--state` takes, for an empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "state.db")
    return request.getfixturevalue("database")
