import pytest

from tablewatch import Watch
from tests.databricks.loopback.fixtures import running_workspace
from tests.support.delta import Log


@pytest.fixture
def workspace(tmp_path_factory, monkeypatch):
    with running_workspace(tmp_path_factory.mktemp("workspace"), monkeypatch) as workspace:
        yield workspace


@pytest.fixture
def orders(workspace, tmp_path):
    """The log of main.sales.orders, at version 0."""
    log = Log(tmp_path / "orders")
    workspace.register(log.path)
    return log


@pytest.fixture(params=[{"warehouse": "analytics"}, {}], ids=["warehouse", "storage"])
def route(request):
    """The URL parameters of each route."""
    return request.param


@pytest.fixture
def watch(tmp_path):
    """Opens watches that share one state."""
    opened = []

    def open_watch(table, **options):
        opened.append(Watch(table, state=tmp_path / "state.db", **options))
        return opened[-1]

    yield open_watch
    for each in opened:
        each.close()
