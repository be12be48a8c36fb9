"""Each way of feeding a target gives the same rows on Spark as on DuckDB.

A run on Spark is slow, so it gets only the last and hardest one: late changes into a history.
"""

import json
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tablewatch_cdc import Dumps, Shape, Validity, apply
from tests.support.debezium import UNAVAILABLE, postgres, write
from tests.support.multisets import multiset
from tests.support.scd import read
from tests.support.spark import spark_session

pytestmark = pytest.mark.spark


def lines(path, *records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))


def folder_with_shaping_and_ties(source):
    (source / "1.csv").write_text("id,at,city,note\n1,10,Oslo,long\n1,30,Bern,?\n2,10,Rome,x\n")
    yield {
        "sequence_by": "at",
        "tiebreak": ["_file", "_row"],
        "except_columns": "at",
        "shape": Shape(
            set={"city": "upper(trim(city))", "id": "id::INTEGER", "at": '"at"::INTEGER'},
            where="city != 'NOWHERE'",
            unchanged_when="?",
        ),
    }
    (source / "2.csv").write_text(
        "id,at,city,note\n1,20,Nice ,late\n2,10,Zug,?\n2,10,Ayr,?\n3,5,nowhere,\n"
    )
    lines(source / "3.jsonl", {"id": "4", "at": "7", "city": "é", "note": None})


def dumps_out_of_order(source):
    (source / "2026-03-01.csv").write_text("id,city\n1,Oslo\n2,Rome\n4,Ayr\n")
    (source / "2026-03-03.csv").write_text("id,city\n1,Oslo\n3,Zug\n4,Ayr\n")
    day = r"regexp_extract(_file, '\d{4}-\d\d-\d\d')"
    yield {"shape": Shape(set={"day": day}), "dumps": Dumps(snapshot_at="day")}
    (source / "2026-03-02.csv").write_text("id,city\n1,Bern\n2,Rome\n3,Zug\n")


def seed_with_named_columns(source):
    seed = {"id": [1, 1, 2], "city": ["Oslo", "Bern", "Ayr"], "since": [1, 5, 1]}
    pq.write_table(pa.table(seed | {"until": [5, None, 4]}), path := source.with_name("seed"))
    lines(source / "1.jsonl", *({"id": 1, "city": str(at), "at": at} for at in (3, 9)))
    validity = Validity(valid_from="since", valid_to="until", current="is_current")
    return iter([{"sequence_by": "at", "except_columns": "at", "seed": path, "validity": validity}])


def debezium_with_a_changed_key(source):
    write(source / "2.jsonl", postgres("u", {"id": 1, "v": "c", "bio": UNAVAILABLE}, 30))
    yield {"feed": "debezium"}
    write(
        source / "1.jsonl",
        postgres("r", {"id": 1, "v": "a", "bio": "long"}, 10),
        postgres("c", {"id": 2, "v": "b", "bio": "other"}, 20),
        postgres("d", {"id": 2, "v": "", "bio": ""}, 40),
        postgres("c", {"id": 3, "v": "b", "bio": UNAVAILABLE}, 40),
    )


def dms_with_a_late_file(source):
    def file(name, **columns):
        pq.write_table(pa.table(columns), source / f"{name}.parquet")

    file("20260302-000000002", Op=["U", "D"], ts=[2, 2], id=[1, 2], v=["c", None])
    yield {"feed": "dms", "sequence_by": "ts", "except_columns": "ts"}
    file("LOAD00000001", ts=[1, 1], id=[1, 2], v=["a", "a"])
    file("20260302-000000001", Op=["U", "U"], ts=[2, 2], id=[1, 1], v=["z", "y"])


def mirror_of_several_commits(source):
    overwrite = partial(write_deltalake, source, mode="overwrite")
    overwrite(pa.table({"id": [1, 2], "v": ["a", "a"]}))
    yield {}
    overwrite(pa.table({"id": [1, 2, 3], "v": ["a", "b", "a"]}))
    write_deltalake(source, pa.table({"id": [4], "v": ["a"]}), mode="append")
    overwrite(pa.table({"id": [2, 3, 4], "v": ["c", "a", "a"]}))


@pytest.mark.parametrize(
    ("story", "count"),
    [
        (folder_with_shaping_and_ties, 5),
        (dumps_out_of_order, 7),
        (seed_with_named_columns, 5),
        (debezium_with_a_changed_key, 4),
        (dms_with_a_late_file, 3),
        (mirror_of_several_commits, 6),
    ],
)
def test_the_engines_agree(source, tmp_path, story, count, caplog):
    source.mkdir()
    engines, steps = {"duckdb": "duckdb", "spark": spark_session()}, story(source)
    run = partial(apply, source, keys="id", scd=2, **next(steps))
    # A seed is read by a target's first run.
    for name in () if story is seed_with_named_columns else engines:
        run(tmp_path / name)
    next(steps, None)
    summaries = [run(tmp_path / name, engine=engine) for name, engine in engines.items()]
    expected, found = (read(tmp_path / name) for name in engines)
    assert multiset(found.to_pylist()) == multiset(expected.to_pylist())
    assert (len(found), found.schema) == (count, expected.schema)
    counts = {(each.read, each.inserted, each.updated, each.deleted) for each in summaries}
    assert len(counts) == 1
    assert "The driver reads" not in caplog.text
