"""A table that Spark writes while a watch looks on."""

from contextlib import ExitStack

import pytest

from tablewatch import ChangeSet, ChangeSetError, Watch
from tests.support.multisets import assert_is_difference
from tests.support.spark import iceberg_catalog, rows_of, spark_session
from tests.support.watching import accept


class Watched:
    """Checks the event of each statement, and its change set against Spark's time travel."""

    def __init__(self, spark, name, watch):
        self.spark, self.name, self.watch = spark, name, watch
        #: The version of the last event.
        self.version = None
        #: What Spark read at the version of each event since the table was created.
        self.rows = {None: []}

    def sql(self, statement):
        """`$t` is the table, `$system` its catalog's procedures, and `$id` its name for them."""
        catalog, _, identifier = self.name.partition(".")
        names = {"$t": self.name, "$system": f"{catalog}.system", "$id": f"'{identifier}'"}
        for placeholder, name in names.items():
            statement = statement.replace(placeholder, name)
        return self.spark.sql(statement).collect()

    def quiet(self, *statements):
        """They give no event. Returns the first row of the last one's result."""
        results = [self.sql(statement) for statement in statements]
        assert self.watch.poll(accept) == []
        return results[-1][0] if results[-1] else None

    def fires(self, *statements, change="new_version", gap=False, refused=None):
        """They give one event, whose change set is exact or else `refused` with these words."""
        for statement in statements:
            self.sql(statement)
        (event,) = self.watch.poll(accept)
        assert (event.change, event.history_gap) == (change, gap)
        assert event.previous_version == self.version
        if change == "recreated":
            self.rows, refused = {None: []}, "recreated"
        if event.version not in self.rows:
            self.rows[event.version] = self.read(event.version)
        changes = ChangeSet.from_event(event)
        if refused:
            with pytest.raises(ChangeSetError, match=refused):
                changes.read().read_all()
            changes = changes.full()
        self._check(changes)
        self.version = event.version
        return event

    def read(self, version):
        return rows_of(self.spark.sql(f"SELECT * FROM {self.name} VERSION AS OF {version}"))

    def check_every_range(self):
        """From each event's version to each later one's, across whatever lay between."""
        versions = list(self.rows)
        for index, start in enumerate(versions):
            for end in versions[index + 1 :]:
                self._check(ChangeSet.between(self.watch.table.url, start, end))

    def rename(self, old, new):
        """Give a column's new name to the rows that were read."""
        for rows in self.rows.values():
            rows[:] = [{new if n == old else n: value for n, value in r.items()} for r in rows]

    def _check(self, changes):
        old, new = self.rows[changes.from_version], self.rows[changes.to_version]
        assert_is_difference(changes, old, new)


@pytest.fixture
def spark():
    return spark_session()


@pytest.fixture
def watched(spark, tmp_path):
    with ExitStack() as stack:

        def watched(name, address):
            watch = stack.enter_context(Watch(address, state=tmp_path / "state.db"))
            return Watched(spark, name, watch)

        yield watched


@pytest.fixture
def delta(watched, tmp_path):
    return watched(f"delta.`{tmp_path}/orders`", tmp_path / "orders")


@pytest.fixture
def iceberg(spark, watched, tmp_path):
    """A table that is watched by its folder."""
    return watched(f"{iceberg_catalog(spark, tmp_path)}.db.orders", tmp_path / "db/orders")


@pytest.fixture
def iceberg_in_catalog(spark, watched, tmp_path, monkeypatch):
    catalog = iceberg_catalog(spark, tmp_path, database=tmp_path / "catalog.db")
    spark.sql(f"CREATE NAMESPACE {catalog}.db")
    uri = f"sqlite:///{tmp_path}/catalog.db"
    monkeypatch.setenv(f"PYICEBERG_CATALOG__{catalog.upper()}__URI", uri)
    return watched(f"{catalog}.db.orders", f"iceberg://{catalog}/db.orders")
