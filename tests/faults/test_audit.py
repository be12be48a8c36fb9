"""The fault run's verdict is worth something only if it can be bad."""

import pytest

from tests.faults.audit import Audit

COMMITS = {"0": True, "1": True, "2": False, "3": True}


def audited(steps, every_commit=False):
    audit = Audit()
    same = {"name": "default", "history_gap": False}
    events = [{"previous_version": a, "version": b, "dedup_id": b, **same} for a, b in steps]
    audit.check_table(audit.distinct(events), COMMITS, every_commit)
    return audit


def test_a_repeat_is_counted_and_breaks_nothing():
    assert audited([(None, "0"), ("0", "3"), (None, "0")]) == Audit(events=2, duplicates=1)


@pytest.mark.parametrize(
    ("steps", "every_commit", "lost"),
    [
        ([(None, "0"), ("0", "1")], False, ["3"]),
        ([(None, "0"), ("1", "3")], False, ["1"]),
        ([(None, "0"), ("0", "3")], True, ["1"]),
    ],
)
def test_a_lost_commit_is_found(steps, every_commit, lost):
    assert audited(steps, every_commit).lost == lost


def test_events_out_of_order_break_the_chain():
    assert audited([(None, "0"), ("1", "3"), ("0", "1")]).breaks


@pytest.mark.parametrize("last", [("0", "2"), ("3", "0")])
def test_an_event_for_maintenance_or_an_altered_repeat_is_wrong(last):
    assert audited([(None, "0"), last]).wrong
