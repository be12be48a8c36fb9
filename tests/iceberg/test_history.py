"""What fires, for each thing that can happen to an Iceberg table."""

from random import Random

import pytest

from tablewatch import ConfigError, Table, TableError
from tests.support import iceberg_catalogs as real
from tests.support.iceberg_metadata import MetadataFolder
from tests.support.watching import accept, poll


@pytest.fixture
def table(tmp_path):
    """A table that pyiceberg writes, in the folder that `watching` looks at."""
    catalog = real.sql_catalog(tmp_path)
    return catalog.create_table("sales.orders", real.ROWS.schema, f"file://{tmp_path}/orders")


def test_an_empty_table_is_silent_and_its_first_data_is_a_new_version(folder, watching):
    watch = watching()
    assert poll(watch) == []
    first = folder.append()
    assert poll(watch) == [f"new_version ->{first}"]


def test_first_data_behind_expired_snapshots_is_a_gap(folder, watching):
    watch = watching()
    poll(watch)
    folder.append()
    head = folder.compact()
    folder.expire()
    assert poll(watch) == [f"new_version ->{head} gap"]


def test_a_branch_is_waited_for_and_watched_apart_from_main(folder, watching):
    first = folder.append()
    main, audit = watching(), watching(f"{folder.path}?branch=audit")
    assert (poll(main), poll(audit)) == ([f"enrollment ->{first}"], [])
    staged = folder.append(branch="audit")
    assert (poll(main), poll(audit)) == ([], [f"new_version ->{staged}"])
    folder.point(staged)
    assert (poll(main), poll(audit)) == ([f"new_version {first}->{staged}"], [])


def test_schema_changes_tags_and_empty_writes_do_not_fire(table, watching):
    first = real.append(table)
    watch = watching()
    poll(watch)
    table.update_schema().rename_column("id", "key").commit()
    table.update_schema().rename_column("key", "id").commit()
    table.manage_snapshots().create_tag(int(first), "audited").commit()
    table.manage_snapshots().create_branch(int(first), "main", min_snapshots_to_keep=3).commit()
    table.append(real.ROWS.slice(0, 0))
    assert poll(watch) == []


def test_the_order_of_the_snapshot_list_means_nothing(folder):
    versions = [folder.append() for _ in range(5)]
    folder.fields["snapshots"].sort(key=lambda each: each["snapshot-id"])
    folder.commit()
    assert [each.version for each in Table(folder.path).history().commits] == versions


def test_a_head_that_returns_gets_a_new_dedup_id(folder, watching):
    watch, a = watching(), folder.append()
    events = watch.poll(accept)
    b = folder.append()
    for version in (None, a, b, a):
        if version:
            folder.point(version)
        events += watch.poll(accept)
    assert [(each.change, each.version) for each in events] == [
        *[("enrollment", a), ("new_version", b), ("rollback", a)],
        *[("new_version", b), ("rollback", a)],
    ]
    assert len({each.dedup_id for each in events}) == 5


@pytest.mark.parametrize("then_compacted", [False, True])
def test_a_head_that_returns_between_two_polls_is_a_rollback(folder, watching, then_compacted):
    watch, a = watching(), folder.append()
    poll(watch)
    folder.append()
    folder.point(a)
    head = folder.compact() if then_compacted else a
    assert poll(watch) == [f"rollback {a}->{head}"]
    folder.commit()
    assert poll(watch) == []


def test_an_unseen_write_that_was_undone_leaves_later_data_a_new_version(folder, watching):
    watch, a = watching(), folder.append()
    poll(watch)
    folder.append()
    folder.point(a)
    c = folder.append()
    assert poll(watch) == [f"new_version {a}->{c}"]


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_rollback_shows_even_after_the_abandoned_snapshot_expired(
    tmp_path, watching, format_version
):
    folder = MetadataFolder(tmp_path / "orders", format_version=format_version)
    watch, a, b = watching(), folder.append(), folder.append()
    poll(watch)
    folder.point(a)
    c = folder.append()
    folder.expire(a)
    assert poll(watch) == [f"rollback {b}->{c}"]


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("format_version", [1, 2])
def test_replace_table_publishes(tmp_path, watching, format_version, rows):
    folder = MetadataFolder(tmp_path / "orders", format_version=format_version)
    watch, old = watching(), folder.append()
    poll(watch)
    head = folder.replace_table(rows)
    assert poll(watch) == [f"rollback {old}->{head or ''}"]


def test_nothing_is_missed_if_only_the_checkpoints_snapshot_expired(folder, watching):
    watch, a = watching(), folder.append()
    poll(watch)
    b = folder.append()
    folder.expire()
    assert poll(watch) == [f"new_version {a}->{b}"]


def test_expiry_that_clears_a_parent_id_is_a_gap_even_behind_a_tag(table, watching):
    watch, first = watching(), real.append(table)
    poll(watch)
    table.manage_snapshots().create_tag(int(first), "kept").commit()
    table.overwrite(real.ROWS)
    real.expire(table)
    assert poll(watch) == [f"new_version {first}->{table.current_snapshot().snapshot_id} gap"]


def test_an_upgrade_that_gives_the_table_an_id_is_no_recreation(tmp_path, watching):
    folder = MetadataFolder(tmp_path / "orders", format_version=1)
    id, watch, first = folder.fields.pop("table-uuid"), watching(), folder.append()
    poll(watch)
    folder.fields["table-uuid"] = id
    second = folder.append()
    assert poll(watch) == [f"new_version {first}->{second}"]


def test_the_snapshots_of_one_pyiceberg_commit_count_as_one(table, watching):
    watch, first = watching(every_commit=True), real.append(table)
    poll(watch)
    table.overwrite(real.ROWS)
    overwritten, last = table.current_snapshot().snapshot_id, real.append(table)
    assert poll(watch) == [
        f"new_version {first}->{overwritten}",
        f"new_version {overwritten}->{last}",
    ]


def test_a_fast_forward_counts_as_one_commit(folder, watching):
    watch, first = watching(every_commit=True), folder.append()
    poll(watch)
    *_, last = [folder.append(branch="audit") for _ in range(3)]
    folder.point(last)
    assert poll(watch) == [f"new_version {first}->{last}"]


def test_a_backlog_of_several_pages_gives_every_commit(folder, watching):
    watch, _ = watching(every_commit=True), folder.append()
    poll(watch)
    versions = [folder.append() for _ in range(120)]
    assert [each.version for each in watch.poll(accept)] == versions


def test_writers_and_snapshot_properties_can_be_ignored(folder, watching):
    watch = watching(ignored_writers="flink", ignored_user_metadata="job=back*")
    first = folder.append()
    poll(watch)
    folder.append(summary={"engine-name": "flink"})
    folder.append(summary={"job": "backfill"})
    assert poll(watch) == []
    last = folder.append(summary={"engine-name": "spark", "job": "load"})
    assert poll(watch) == [f"new_version {first}->{last}"]


def test_an_expired_baseline_is_a_gap_and_an_unknown_one_an_error(table, watching):
    first, _, head = (real.append(table) for _ in range(3))
    real.expire(table)
    assert poll(watching(baseline=first)) == [f"new_version {first}->{head} gap"]
    with pytest.raises(TableError, match="never had snapshot 12345"):
        poll(watching(name="typo", baseline=12345))
    with pytest.raises(ConfigError, match="not a snapshot id"):
        poll(watching(name="word", baseline="latest"))


def test_a_baseline_that_cannot_be_looked_up_is_taken_to_have_expired(folder, watching):
    first, _, head = (folder.append() for _ in range(3))
    folder.expire()
    for file in set(folder.folder.iterdir()) - {folder.file}:
        file.unlink()
    assert poll(watching(baseline=first)) == [f"new_version {first}->{head} gap"]


def test_describe_warns_of_newer_snapshots_outside_the_branch(folder):
    folder.append()
    assert Table(folder.path).describe().warnings == ()
    folder.fields["properties"]["history.expire.max-snapshot-age-ms"] = "86400000"
    folder.append(branch="audit")
    description = Table(folder.path).describe()
    assert description.features == ("format version 2", "branch audit")
    assert description.retention.days == 1
    assert "1 newer snapshot is outside the branch main" in description.warnings[0]
    assert "does not exist yet" in Table(f"{folder.path}?branch=adit").describe().warnings[0]


@pytest.mark.parametrize("format_version", [1, 2])
def test_whatever_happens_changed_rows_are_published_under_new_ids(
    tmp_path, watching, format_version
):
    folder = MetadataFolder(tmp_path / "orders", format_version=format_version)
    random, watch, events = Random(format_version), watching(), []
    # Each snapshot's rows, named after the write that made them.
    rows, seen = {None: None}, None
    for _ in range(400):
        retained = [each["snapshot-id"] for each in folder.fields["snapshots"]]
        before, step = folder.head(), random.randrange(8) if folder.head() else 0
        if step <= 1:
            rows[folder.head()] = folder.append()
        elif step <= 3:
            rows[int(folder.compact())] = rows[before]
        elif step == 4:
            folder.point(random.choice(retained))
        elif step == 5:
            folder.expire(*random.sample(retained, random.randrange(len(retained))))
        elif step == 6:
            rows[folder.head()] = folder.replace_table(rows=random.random() < 0.5)
        elif random.random() < 0.2:
            folder.recreate()
        if random.random() < 0.4:
            events += (published := watch.poll(accept))
            assert published or rows[folder.head()] == seen
            seen = rows[folder.head()]
    assert len({each.dedup_id for each in events}) == len(events) > 50
