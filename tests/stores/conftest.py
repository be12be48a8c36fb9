import pytest

from tests.support.postgres import PostgresServer, pgbouncer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture(scope="session")
def pooler_port(postgres):
    with pgbouncer(postgres) as port:
        yield port


@pytest.fixture
def pooled(postgres, database, pooler_port):
    """The same database, through PgBouncer in transaction mode."""
    return database.replace(f":{postgres.port}/", f":{pooler_port}/")


_ON_SERVERS = [pytest.param(name, marks=pytest.mark.postgres) for name in ("database", "pooled")]


@pytest.fixture(params=["sqlite", *_ON_SERVERS])
def state(request, tmp_path):
    """What `--state` takes, for an empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "state.db")
    return request.getfixturevalue(request.param)
