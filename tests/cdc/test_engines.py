"""Either engine runs Python on rows, and hands back its errors."""

from contextlib import closing
from functools import partial

import pyarrow as pa
import pytest

from tablewatch.plugin import describe_error
from tablewatch_cdc._engines.duckdb import DuckDBEngine
from tablewatch_cdc._engines.sql import select
from tablewatch_cdc._model.errors import RefusedError
from tests.support.scd import both_engines

SCHEMA = pa.schema([("n", pa.int64()), ("nested", pa.struct([("texts", pa.list_(pa.string()))]))])


def numbers(start, fails=False):
    rows = [{"n": n, "nested": {"texts": [str(n)]}} for n in range(start, start + 3)]
    yield pa.RecordBatch.from_pylist(rows, SCHEMA)
    if fails:
        raise RefusedError(f"{start} is bad", "Mend it.", "orders")


def twice(batches):
    for batch in batches:
        yield from [batch, batch]


def refuse(batches):
    yield from numbers(next(batches).num_columns, fails=True)


def opened(engine):
    if engine == "duckdb":
        return DuckDBEngine()
    from tablewatch_cdc._engines.spark import SparkEngine

    return SparkEngine(engine)


@both_engines
def test_producers_and_transforms_give_their_rows_or_their_own_error(engine, caplog):
    with closing(opened(engine)) as engine:
        loaded = engine.load_all([partial(numbers, 0), partial(numbers, 3)], SCHEMA)
        found = engine.fetch(engine.transform(loaded, twice, SCHEMA)).sort_by("n").to_pylist()
        assert found == [{"n": n // 2, "nested": {"texts": [str(n // 2)]}} for n in range(12)]
        assert engine.count(engine.load_all([], SCHEMA)) == 0
        with pytest.raises(RefusedError, match=r"^orders: 3 is bad\. Mend it\.$"):
            engine.load_all([partial(numbers, n, n > 0) for n in (0, 3, 6)], SCHEMA)
        with pytest.raises(RefusedError, match=r"^orders: 2 is bad\. Mend it\.$"):
            engine.transform(loaded, refuse, SCHEMA)
    assert not caplog.text


@both_engines
def test_a_condition_that_is_one_word_in_brackets_filters(engine):
    flags = pa.table({"flag": [True, False, None]})
    with closing(opened(engine)) as engine:
        loaded = engine.load(flags.to_batches(), flags.schema)
        assert engine.fetch(select("*", loaded, "(flag)")).to_pylist() == [{"flag": True}]


@pytest.mark.spark
@pytest.mark.parametrize("engine", ["spark"], indirect=True)
def test_an_error_from_java_names_its_cause(engine, tmp_path):
    (path := tmp_path / "a.parquet").write_text("no Parquet at all")
    with closing(opened(engine)) as engine, pytest.raises(Exception, match="Parquet") as raised:
        engine.keep(engine.scan([str(path)], SCHEMA, open))
    assert "is not a Parquet file" in describe_error(raised.value)
