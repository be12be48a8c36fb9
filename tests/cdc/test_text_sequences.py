"""A sequence of text orders as what it spells, or is refused with a cure that works."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch_cdc import ApplyError, apply
from tests.support.scd import FORMATS, both_engines, files, parquet, read, rows

#: Each list is in the right order.
ASCENDING = {
    "iso": [
        "0",
        "-0044-03-15T12:00:00Z",
        "2025-03-04T09:14:59+01:00",
        "2025-03-04T08:15Z",
        "2025-03-04T08:15:00.000000001Z",
        "2025-03-04 08:15:00.00000001 +0000 UTC",
        "2025-03-04T08:15:00.0000001+00",
        "20250304T134500,1+0530",
        "2025-03-04t08:15:00.25z",
        "2025-03-04T03:15:01-05:00[America/New_York]",
        "2025/3/4 8:16:00 UTC",
        "2025-03-04T24:00:00Z",
        "+10000-01-01T00:00:00Z",
    ],
    "odd offsets": [
        "1890-03-04T10:00:00+00:53:28",
        "1890-03-04T09:06:33+00:00",
        "1890-03-04T09:27:00+00:20",
        "1890-03-04T09:00:00-00:07:01",
    ],
    "local times": ["2025-03-04", "2025-03-04T08:15:00", "2025-03-04 08:15:00.5", "2025-3-14"],
    "numbers": ["-10", "-9.5", "-9.25", "-9", "0", "0.25", "0.5", "9", "10", "1" + "0" * 40],
    "exponents": ["-1.5E3", "2.5E-3", "9.5E8", "1.2E9", "1200000001"],
    "named offsets": ["2025-03-04 10:00:00 GMT+0200", "2025-03-04 09:00:00 GMT+0000"],
    "epoch seconds": ["999999999.9", "1700000000.25", "1700000000.5"],
    "binlog": ["bin.000042:987", "bin.000042:1204", "bin.000043:4", "bin.1000000:4"],
    "lsn": ["0/987", "0/9A0", "0/1204", "0/16B3748", "9/FF", "A/0", "10/0"],
    "versions": ["1.2", "1.9.3", "1.10", "1.10.1"],
    "ulid": ["01HQ3K9A10", "01HQ3KA9B1", "01HQ3M0000"],
    "padded hex": ["00010a9", "0009a10", "000a000"],
    "words": ["apple", "banana", "fig"],
}


def run(target, sequences, values, **options):
    table = {"id": [1] * len(values), "v": list(values), "seq": list(sequences)}
    options = {"keys": "id", "sequence_by": "seq", "scd": 2, "except_columns": "seq"} | options
    return apply(parquet(target.parent, table), target, **options)


def run_json(target, sequence, value, **options):
    source = target.with_name("feed.jsonl")
    source.write_text(json.dumps({"id": 1, "v": value, "seq": sequence}))
    return apply(source, target, keys="id", sequence_by="seq", **options)


def chain(texts):
    return sorted(zip(range(len(texts)), texts, [*texts[1:], None], strict=True))


def history(target):
    return sorted(rows(target, "v", "__START_AT", "__END_AT"))


@both_engines
@pytest.mark.parametrize("kind", ASCENDING)
def test_text_orders_as_what_it_spells_in_any_batches(target, kind, engine):
    texts = ASCENDING[kind]
    numbers = range(len(texts))
    for part in (numbers[1:2], numbers[::2], numbers[3::2]):
        if part:
            run(target, [texts[n] for n in part], part, engine=engine)
    assert history(target) == chain(texts)


@pytest.mark.parametrize("kind", ["json", "parquet", "table"])
def test_times_order_alike_from_every_kind_of_source(source, target, kind):
    texts = ["2025-03-04T09:15:00+01:00", "2025-03-04T08:15:00.000000002Z"]
    texts += ["2025-03-04 08:15:00.25Z"]
    for value in (0, 2, 1):
        if kind == "json":
            run_json(target, texts[value], value)
        elif kind == "parquet":
            run(target, [texts[value]], [value], scd=1)
        else:
            table = pa.table({"id": [1], "v": [value], "seq": [texts[value]]})
            write_deltalake(source, table, mode="append")
            apply(source, target, keys="id", sequence_by="seq")
        assert rows(target, "v") == [(2 if value else 0,)]


@both_engines
def test_a_target_of_timestamps_keeps_its_type_and_heeds_nanoseconds(target, engine):
    run_json(target, "2025-03-04T08:15:00Z", "z", engine=engine)
    for nanos, value in [(2, "a"), (1, "y")]:
        run_json(target, f"2025-03-04 09:15:00.00000000{nanos} +0100", value, engine=engine)
    assert rows(target) == [(1, "a", datetime(2025, 3, 4, 8, 15, tzinfo=UTC))]
    with pytest.raises(ApplyError, match=r"text that has no zone.*--sequence-as utc"):
        run_json(target, "2025-03-04 08:16", "b", engine=engine)
    run_json(target, "2025-03-04 08:16", "b", engine=engine, sequence_as="utc")
    assert rows(target, "v") == [("b",)]


def test_one_instant_in_two_spellings_is_a_tie(target):
    run(target, ["2025-03-04T09:15:00+01:00"], [0])
    summary = run(target, ["2025-03-04T08:15:00.000Z"], [1])
    assert (summary.ties, history(target)) == (1, [(1, "2025-03-04T08:15:00.000Z", None)])


@both_engines
@pytest.mark.parametrize(
    ("texts", "cause", "choice"),
    [
        (["000042.987", "000042.1204"], "two ways", "position"),
        (["1.25", "1.5"], "two ways", "number"),
        (["2026-01-01T10:00:00+05:00", "2026-01-01T06:00:00"], "only some have one", "utc"),
        (["2026-01-01T10:00:00Z", "n/a"], "both times and other text", "text"),
        (["2026-10-25 01:30:00 CEST", "2026-10-25 02:10:00 CET"], "different zones", "text"),
    ],
)
def test_text_with_two_readings_is_refused_in_a_later_batch(target, texts, cause, choice, engine):
    run(target, texts[:1], [0])
    before = files(target)
    with pytest.raises(ApplyError, match=f"the sequence 'seq' .*{cause}.*--sequence-as {choice}"):
        run(target, texts[1:], [1], engine=engine)
    assert files(target) == before
    run(target, texts[1:], [1], sequence_as=choice, engine=engine)
    assert history(target) == chain(texts)


@both_engines
@pytest.mark.parametrize(
    ("texts", "format"),
    [
        (["31/01/2024", "1/2/2024", "2024-02-02", "01/01/2025"], "%d/%m/%Y"),
        (["12.31.99 12:30 AM", "12.31.99 1:05 pm", "01.01.00 9:00 AM"], "%m.%d.%y %I:%M %p"),
        (
            ["Fri, 31 Jan 2025 23:30 -0100", "Sat, 1 February 2025 00:45 GMT"],
            "%a, %d %b %Y %H:%M %z",
        ),
    ],
)
def test_dates_that_do_not_start_with_the_year_need_their_format_once(
    target, texts, format, engine
):
    with pytest.raises(ApplyError, match=r"do not sort as text.*--sequence-as '%d"):
        run(target, texts[-1:], [0])
    run(target, texts[-1:], [len(texts) - 1], sequence_as=format, engine=engine)
    run(target, texts[:-1], range(len(texts) - 1), engine=engine)
    assert history(target) == chain(texts)


@pytest.mark.parametrize("format", FORMATS)
def test_the_text_of_a_later_part_is_watched_too(target, format):
    def run_at(position, value, **options):
        table = {"id": [1], "v": [value], "day": [1], "pos": [position]}
        source = parquet(target.parent, table)
        apply(source, target, keys="id", sequence_by=["day", "pos"], scd=2, **options)

    run_at("3:987", "a", target_format=format)
    run_at("3:1204", "c")
    run_at("3:999", "b")
    ends = {row["v"]: row["__END_AT"] for row in read(target).to_pylist()}
    assert ends == {"a": {"day": 1, "pos": "3:999"}, "b": {"day": 1, "pos": "3:1204"}, "c": None}


def test_a_truncate_and_a_lateness_limit_go_by_the_time_too(target):
    options = {"scd": 1, "truncate_when": "v < 0", "max_lateness": "1h"}
    run(target, ["2025-03-04T12:00:00+02:00"], [1], **options)
    assert run(target, ["2025-03-04T13:59:00+05:00"], [2], **options).rejected == 1
    run(target, ["2025-03-04T13:00:00+03:30"], [-1], **options)
    assert rows(target) == [(1, 1)]
    run(target, ["2025-03-04T10:00:00.5Z"], [-1], **options)
    assert rows(target) == []
