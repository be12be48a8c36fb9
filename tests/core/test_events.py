"""Each row of the state machine's table, through `Watch` on a Delta log."""

import json

import jsonschema
import pytest

from tablewatch import ConfigError, Event, HistoryGapError, Policy, TableRecreatedError
from tests.support.delta import add, info, metadata
from tests.support.docs import ROOT
from tests.support.watching import accept, poll


@pytest.fixture
def enrolled(log, watching):
    def enroll(**policy):
        watch = watching(**policy)
        assert poll(watch) == [f"enrollment ->{log.head}"]
        return watch

    return enroll


def test_the_first_poll_enrolls_at_the_head_even_if_that_is_maintenance(log, watching):
    log.write(2)
    log.optimize()
    watch = watching()
    assert poll(watch) == ["enrollment ->3"]
    assert poll(watch) == []


def test_an_event_has_the_documented_fields(log, enrolled):
    watch = enrolled()
    log.write(2)
    log.optimize()
    [event] = watch.poll(accept)
    assert json.loads(event.to_json()) == {
        "schema": 1,
        "change": "new_version",
        "table": log.path.as_uri(),
        "format": "delta",
        "table_id": log.id,
        "version": "2",
        "previous_version": "0",
        "observed_version": "3",
        "operation": "WRITE",
        "timestamp": "2026-03-01T09:30:00.000Z",
        "history_gap": False,
        "name": "default",
        "sequence": 2,
        "previous_table_id": log.id,
        "dedup_id": f"{log.path.as_uri()}@{log.id}:2",
        "location": None,
    }
    schema = json.loads((ROOT / "docs/event.schema.json").read_text())
    jsonschema.validate(event.to_dict(), schema)
    assert schema["$defs"]["table"]["properties"].keys() == {*event.to_dict(), "summary"}
    assert Event.from_dict(event.to_dict() | {"added_later": 1}) == event


def test_maintenance_moves_the_position_but_not_the_chain(log, enrolled):
    watch = enrolled()
    log.optimize(2)
    log.commit(info("SET TBLPROPERTIES"), metadata(log.id, a="b"))
    log.commit(info("DELETE"))
    assert poll(watch) == []
    assert watch.checkpoint().position.version == "4"
    log.expire(before=4)
    log.write()
    assert poll(watch) == ["new_version 0->5"]


def test_every_commit_pages_through_a_backlog_beyond_the_scan_limit(log, enrolled):
    watch = enrolled(every_commit=True, scan_limit=5)
    log.write(120)
    log.optimize(130)
    log.write()
    versions = [*range(1, 121), 251]
    pairs = zip([0, *versions], versions, strict=False)
    assert poll(watch) == [f"new_version {before}->{after}" for before, after in pairs]


@pytest.mark.parametrize(
    ("maintenance", "expected"), [(4, "new_version 0->1"), (5, "new_version 0->6 gap")]
)
def test_data_beyond_the_scan_limit_is_published_as_a_gap(log, enrolled, maintenance, expected):
    watch = enrolled(scan_limit=5)
    log.write()
    log.optimize(maintenance)
    assert poll(watch) == [expected]


def test_maintenance_that_just_fills_the_scan_limit_is_quiet(log, enrolled):
    watch = enrolled(scan_limit=5)
    log.optimize(5)
    assert poll(watch) == []


@pytest.mark.parametrize("every_commit", [False, True])
def test_expired_history_is_a_gap_at_the_head(log, enrolled, every_commit):
    watch = enrolled(every_commit=every_commit)
    log.write()
    log.optimize(3)
    log.expire(before=3)
    assert poll(watch) == ["new_version 0->4 gap"]
    assert poll(watch) == []


def test_a_gap_can_fail_until_it_is_acknowledged(log, enrolled, watching):
    watch = enrolled(on_gap="fail")
    before = watch.checkpoint()
    log.write(3)
    log.expire(before=3)
    with pytest.raises(HistoryGapError, match=r"orders: .* after version 0.*expired"):
        poll(watch)
    assert watch.checkpoint() == before
    assert poll(watching()) == ["new_version 0->3 gap"]
    assert poll(watch) == []


def test_a_recreated_table_names_both_ids(log, enrolled):
    watch, old_id = enrolled(), log.id
    log.recreate()
    [event] = watch.poll(accept)
    assert (event.change, event.previous_table_id, event.table_id) == ("recreated", old_id, log.id)
    assert event.dedup_id.endswith(f"@{log.id}:0")


def test_recreation_can_fail_and_leave_the_checkpoint(log, enrolled):
    watch = enrolled(on_recreation="fail")
    before = watch.checkpoint()
    log.recreate()
    with pytest.raises(TableRecreatedError, match=log.id):
        poll(watch)
    assert watch.checkpoint() == before


def test_an_id_that_is_not_new_raises_the_epoch(log, watching):
    watch, ids = watching(), []
    for table_id in ["a", "a", "b", "a"]:
        log.recreate(table_id)
        ids += [event.dedup_id.partition("@")[2] for event in watch.poll(accept)]
    assert ids == ["a:0", "a:0~1", "b:0~1", "a:0~2"]


def test_dedup_ids_stay_distinct_and_the_checkpoint_small_over_many_recreations(log, watching):
    watch, ids = watching(), []
    for number in [*range(40), *range(40)]:
        log.recreate(f"id-{number}")
        ids += [event.dedup_id for event in watch.poll(accept)]
    assert len(set(ids)) == 80
    assert len(watch.checkpoint().past_ids) <= 32


@pytest.mark.parametrize(("baseline", "expected"), [(1, ["new_version 1->2"]), ("2", []), (3, [])])
def test_a_baseline_counts_as_published(log, watching, baseline, expected):
    log.write(2)
    log.optimize()
    watch = watching(baseline=baseline)
    assert poll(watch) == expected
    log.write()
    assert poll(watch) == [f"new_version {2 if expected else baseline}->4"]


def test_an_expired_baseline_is_a_gap(log, watching):
    log.write(5)
    log.expire(before=4)
    assert poll(watching(baseline=1)) == ["new_version 1->5 gap"]


def test_a_future_baseline_is_waited_for_even_if_it_is_not_given_again(log, watching):
    assert poll(watching(baseline=3)) == []
    log.write(2)
    assert poll(watching()) == []
    log.write()
    assert poll(watching()) == []
    log.write()
    assert poll(watching()) == ["new_version 3->4"]


def test_recreation_ends_the_wait_for_a_future_baseline(log, watching):
    watch = watching(baseline=9)
    assert poll(watch) == []
    log.recreate()
    assert poll(watch) == ["recreated ->0"]
    log.write()
    assert poll(watch) == ["new_version 0->1"]


def test_a_baseline_yields_to_a_checkpoint(log, enrolled, watching):
    log.write(3)
    enrolled()
    assert poll(watching(baseline=1)) == []


def test_a_baseline_that_is_no_version_is_refused(log, watching):
    with pytest.raises(ConfigError, match="'yesterday' is not a Delta version"):
        poll(watching(baseline="yesterday"))


def test_other_kinds_can_fire(log, enrolled):
    watch = enrolled(kinds=["data", "metadata"])
    log.commit(info("ADD COLUMNS"), metadata(log.id))
    log.optimize()
    assert poll(watch) == ["new_version 0->1"]


def test_ignored_operations_are_exactly_those_named_in_any_case(log, enrolled):
    watch = enrolled(ignored_operations=["write"], every_commit=True)
    log.write()
    log.optimize()
    log.commit(add())
    assert poll(watch) == ["new_version 0->2", "new_version 2->3"]


def test_an_empty_list_of_ignored_operations_ignores_nothing(log, enrolled):
    watch = enrolled(ignored_operations=[])
    log.optimize()
    assert poll(watch) == ["new_version 0->1"]


def test_a_pipeline_can_ignore_its_own_commits(log, enrolled):
    watch = enrolled(ignored_writers="etl-*", ignored_user_metadata=["backfill [2026]"])
    log.write(userName="etl-robot")
    log.write(job={"jobName": "etl-nightly"})
    log.write(userMetadata="backfill [2026]")
    assert poll(watch) == []
    log.write(userName="analyst")
    log.write(engineInfo="etl-engine")
    assert poll(watch) == ["new_version 0->4"]


def test_rewind_and_reset_publish_again_under_new_ids(log, enrolled):
    watch = enrolled()
    log.write(2)
    [first] = watch.poll(accept)
    watch.rewind(1)
    [again] = watch.poll(accept)
    watch.reset()
    [fresh] = watch.poll(accept)
    assert (again.previous_version, again.version, again.sequence) == ("1", "2", 3)
    assert (fresh.change, fresh.version, fresh.sequence) == ("enrollment", "2", 1)
    assert [again.dedup_id, fresh.dedup_id] == [f"{first.dedup_id}~1", f"{first.dedup_id}~2"]


@pytest.mark.parametrize(
    "fields",
    [
        {"kinds": ["data"], "ignored_operations": ["OPTIMIZE"]},
        {"kinds": []},
        {"kinds": ["rows"]},
        {"scan_limit": 0},
        {"by": None},
        {"ignored_writers": [1]},
        {"on_gap": "ignore"},
        {"quiet_period": "soon"},
        {"quiet_period": "-1"},
        {"min_gap": "nan"},
        {"min_gap": "1" * 1_000_000},
        {"every_commit": True, "min_gap": "1m"},
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(fields):
    with pytest.raises(ConfigError):
        Policy(**fields)
