"""What fires, for each thing that can happen to a Hudi timeline."""

from random import Random

import pytest

from tablewatch import Table, TableError
from tests.support.hudi import Timeline
from tests.support.watching import accept, poll


@pytest.fixture
def first(timeline):
    return timeline.write()


@pytest.fixture
def watch(first, watching):
    watch = watching()
    assert poll(watch) == [f"enrollment ->{first}"]
    return watch


def test_an_empty_tables_first_data_is_a_new_version(timeline, watching):
    watch = watching()
    assert poll(watch) == []
    first = timeline.write()
    assert poll(watch) == [f"new_version ->{first}"]


def test_services_and_empty_or_pending_writes_do_not_fire(timeline, watch):
    timeline.compact()
    timeline.write("replacecommit", "CLUSTER", replaced=2)
    timeline.write("deltacommit", "LOG_COMPACT")
    timeline.clean()
    timeline.complete(timeline.times()[0], "savepoint")
    timeline.write(files=0)
    timeline.start()
    assert poll(watch) == []


@pytest.mark.parametrize(
    ("action", "operation", "files"),
    [
        ("replacecommit", "INSERT_OVERWRITE", 1),
        ("replacecommit", "DELETE_PARTITION", 0),
        ("unheardof", None, 0),
    ],
)
def test_overwrites_and_unknown_actions_fire(timeline, first, watch, action, operation, files):
    version = timeline.write(action, operation, files=files, replaced=1)
    assert poll(watch) == [f"new_version {first}->{version}"]


@pytest.mark.parametrize("overtaken_by", [1, 80])
def test_a_writer_that_starts_first_and_finishes_last_is_not_skipped(
    timeline, first, watch, overtaken_by
):
    slow = timeline.start()
    *_, fast = (timeline.write() for _ in range(overtaken_by))
    assert poll(watch) == [f"new_version {first}->{fast}"]
    timeline.finish(slow)
    assert poll(watch) == [f"new_version {fast}->{slow}"]
    assert poll(watch) == []


def test_a_late_writer_that_was_never_seen_pending_is_not_skipped(timeline, first, watch):
    slow, fast = timeline.tick(), timeline.write()
    poll(watch)
    timeline.finish(slow)
    assert poll(watch) == [f"new_version {fast}->{slow}"]


def test_a_late_writer_that_was_archived_unseen_is_a_gap(timeline, first, watch):
    slow, fast = timeline.start(), timeline.write()
    poll(watch)
    timeline.finish(slow)
    timeline.archive(first, slow)
    assert poll(watch) == [f"new_version {fast}->{slow} gap"]
    assert poll(watch) == []


@pytest.mark.parametrize("seed", range(3))
def test_writers_in_any_order_each_fire_exactly_once(timeline, first, watching, seed):
    watch, random = watching(every_commit=True), Random(seed)
    events, running, finished = watch.poll(accept), [], [first]
    for _ in range(300):
        if random.random() < 0.55 or not running:
            running.append(timeline.start())
        else:
            finished.append(timeline.finish(running.pop(random.randrange(len(running)))))
        if random.random() < [0.2, 0.02, 0][seed]:
            events += watch.poll(accept)
    events += watch.poll(accept)
    assert sorted(each.version for each in events) == sorted(finished)


def test_a_clean_that_outlives_the_archived_writes_does_not_hide_the_gap(timeline, first, watch):
    timeline.clean()
    poll(watch)
    missed, head = timeline.write(), timeline.compact()
    timeline.archive(first, missed)
    assert poll(watch) == [f"new_version {first}->{head} gap"]


def test_a_savepoint_on_an_old_write_does_not_become_the_head(timeline, first):
    head = timeline.write()
    timeline.complete(first, "savepoint")
    assert Table(timeline.path).history().head.version == head


@pytest.mark.parametrize("savepoint", ["seen", "unseen", "deleted"])
def test_writes_archived_behind_a_savepoint_are_a_gap(timeline, first, watch, savepoint):
    timeline.complete(first, "savepoint")
    mark = timeline.file
    if savepoint != "unseen":
        assert poll(watch) == []
    missed, head = timeline.write(), timeline.write(files=0)
    timeline.archive(missed)
    if savepoint == "deleted":
        mark.unlink()
    assert poll(watch) == [f"new_version {first}->{head} gap"]
    assert poll(watch) == []
    later = timeline.write()
    assert poll(watch) == [f"new_version {head}->{later}"]


def test_a_baseline_with_a_savepoint_does_not_hide_the_gap_after_it(timeline, first, watching):
    timeline.complete(first, "savepoint")
    missed, head = timeline.write(), timeline.write(files=0)
    timeline.archive(missed)
    assert poll(watching(baseline=first)) == [f"new_version {first}->{head} gap"]
    assert poll(watching(name="archived", baseline=missed)) == [f"new_version {missed}->{head} gap"]


def test_an_old_savepoint_hides_neither_a_late_writer_nor_an_archived_position(
    timeline, first, watch
):
    timeline.complete(first, "savepoint")
    slow, *fast = timeline.start(), *(timeline.write() for _ in range(70))
    poll(watch)
    timeline.archive(timeline.finish(slow))
    assert poll(watch) == [f"new_version {fast[-1]}->{slow} gap"]
    head = timeline.write(files=0)
    timeline.archive(*fast)
    assert poll(watch) == [f"new_version {slow}->{head} gap"]


def test_a_savepoint_with_nothing_archived_after_it_is_no_gap(timeline, first, watch):
    _, marked = timeline.write(), timeline.write()
    timeline.complete(marked, "savepoint")
    poll(watch)
    timeline.archive(first)
    head = timeline.write()
    assert poll(watch) == [f"new_version {marked}->{head}"]


@pytest.mark.parametrize(
    ("action", "content"),
    [
        ("commit", '{"operationType": "DELETE"}'),
        ("deltacommit", '{"partitionToWriteStats": {"day=1": null}}'),
        ("replacecommit", '{"operationType": "DELETE_PARTITION", "partitionToWriteStats": {}}'),
        ("replacecommit", '{"partitionToWriteStats": {}, "partitionToReplaceFileIds": {"": null}}'),
        ("rollback", '{"commitsRollback": []}'),
    ],
)
def test_a_missing_list_does_not_prove_an_instant_empty(timeline, first, watch, action, content):
    version = timeline.complete(timeline.start(action), action, content.encode())
    assert poll(watch) == [f"new_version {first}->{version}"]


def test_an_archived_clean_is_no_gap(timeline, watch):
    clean = timeline.clean()
    poll(watch)
    timeline.archive(clean)
    assert poll(watch) == []


@pytest.mark.parametrize("action", ["rollback", "restore"])
@pytest.mark.parametrize("archive", [False, True])
def test_undoing_a_published_write_is_a_rollback(timeline, first, watch, action, archive):
    second = timeline.write()
    poll(watch)
    if archive:
        timeline.archive(first)
    undo = timeline.undo(action, second)
    assert poll(watch) == [f"rollback {second}->{undo}"]
    assert poll(watch) == []


def test_a_restore_under_way_is_no_recreation(timeline, first, watch):
    second = timeline.write()
    poll(watch)
    timeline.start("restore")
    timeline.remove(second)
    assert poll(watch) == [f"rollback {second}->{first}"]


def test_rolling_back_a_write_that_never_completed_does_not_fire(timeline, watch):
    failed = timeline.start()
    assert poll(watch) == []
    timeline.undo("rollback", failed)
    assert poll(watch) == []


def test_a_new_table_with_a_rollback_of_its_own_is_still_recreated(timeline, first, watch):
    timeline.recreate()
    timeline.undo("rollback", timeline.start())
    head = timeline.write()
    assert poll(watch) == [f"recreated {first}->{head}"]


def test_a_new_table_that_has_its_own_archive_still_publishes(timeline, first, watch):
    timeline.recreate()
    timeline.archive(timeline.write())
    head = timeline.write()
    # Only from version 8 do the archive's file names say how far back it reaches.
    expected = {6: f"new_version {first}->{head} gap", 9: f"recreated {first}->{head}"}
    assert poll(watch) == [expected[timeline.version]]


def test_rewritten_properties_are_no_change(timeline, watch):
    timeline.write_properties("hoodie.table.metadata.partitions=files")
    assert poll(watch) == []
    properties = timeline.path / ".hoodie/hoodie.properties"
    properties.rename(f"{properties}.backup")
    assert poll(watch) == []


def test_an_upgrade_that_moves_the_timeline_is_no_change(tmp_path, watching):
    timeline = Timeline(tmp_path / "orders", 6)
    watch, first = watching(), timeline.write()
    poll(watch)
    timeline.remove(first)
    timeline.version = 8
    timeline.folder.mkdir()
    timeline.finish(first)
    assert poll(watch) == []
    timeline.write_properties()
    assert poll(watch) == []
    second = timeline.write()
    assert poll(watch) == [f"new_version {first}->{second}"]


def test_an_archived_baseline_is_a_gap_and_an_unknown_one_an_error(timeline, first, watching):
    head = timeline.write()
    timeline.archive(first)
    assert poll(watching(baseline=first)) == [f"new_version {first}->{head} gap"]
    with pytest.raises(TableError, match="no completed instant"):
        poll(watching(name="typo", baseline=timeline.tick()))


def test_extra_metadata_can_be_ignored(timeline, first, watching):
    watch = watching(ignored_user_metadata="_job=backfill")
    poll(watch)
    timeline.write(extra={"_job": "backfill"})
    assert poll(watch) == []


def test_describe_names_a_stuck_instant(timeline, first):
    description = Table(timeline.path).describe()
    assert description.features == (f"table version {timeline.version}", "copy-on-write")
    assert description.warnings == ()
    stuck = timeline.start()
    timeline.tick(7200)
    timeline.write()
    [warning] = Table(timeline.path).describe().warnings
    assert f"{stuck}.commit has been pending" in warning


@pytest.mark.s3
def test_an_idle_poll_is_two_requests(timeline, first, watching, s3_server, bucket, s3_requests):
    timeline.archive(first)
    head = timeline.write()
    s3_server.upload(timeline.path, f"{bucket}/orders")
    assert poll(watching(f"{bucket}/orders")) == [f"enrollment ->{head}"]
    s3_requests.clear()
    assert poll(watching(f"{bucket}/orders")) == []
    assert len(s3_requests) == 2
