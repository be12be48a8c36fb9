"""The rule by which one range follows another, on a model of a table and of its consumer."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from tablewatch import Event
from tablewatch_airflow._consumers.handout import (
    MOST_UNCONFIRMED,
    Attempt,
    Published,
    Rewind,
    next_handout,
)

ROWS = st.frozensets(st.integers(0, 4))


def time(second):
    return datetime.fromtimestamp(second, UTC)


class Consumer:
    def __init__(self):
        self.last, self.count = None, 0

    def publish(self, version, change="new_version", table_id="a"):
        self.count += 1
        fields = {"change": change, "table": "/t", "format": "iceberg", "version": version}
        return Published(self.count, Event.from_dict(dict(fields, table_id=table_id, dedup_id="")))

    def hand(self, *news, confirmed=False, unprovable=False, run="r", rewind=None):
        news = [each if isinstance(each, Published) else self.publish(each) for each in news]
        attempt = Attempt(run, 1, None, time(self.count))
        rewind = rewind or (self.last and self.last.rewind_for(run, None))
        self.last = next_handout(
            self.last, news, attempt, confirmed=confirmed, unprovable=unprovable, rewind=rewind
        )
        return self.last.from_version, self.last.unconfirmed, self.last.end.event.version


@settings(deadline=None)
@given(st.data())
def test_a_run_that_ends_well_leaves_the_consumer_with_the_tables_rows(data):
    consumer, held, versions, confirmed = Consumer(), set(), {None: frozenset()}, False
    for run in range(data.draw(st.integers(1, 12))):
        news = []
        for _ in range(data.draw(st.integers(0 if run else 1, 2))):
            change = data.draw(st.sampled_from(["new_version"] * 3 + ["rollback", "recreated"]))
            if change == "rollback":
                version = data.draw(st.sampled_from(list(versions)))
            else:
                version = str(consumer.count)
                versions = {None: frozenset()} if change == "recreated" else versions
                versions[version] = data.draw(ROWS)
            news.append(consumer.publish(version, change))
        # An earlier run's id is that run, cleared.
        run_id = str(data.draw(st.integers(0, run) | st.just(run)))
        start, unconfirmed, end = consumer.hand(*news, confirmed=confirmed, run=run_id)

        states = [versions[each] for each in (start, *unconfirmed)]
        deletes = set(held) if start is None else frozenset.union(*states) - versions[end]
        inserts = versions[end] - frozenset.intersection(*states)
        if confirmed := data.draw(st.booleans()):
            held = (held - deletes) | inserts
            assert held == versions[end]
        else:
            held = (held - (deletes & data.draw(ROWS))) | (inserts & data.draw(ROWS))


def test_a_long_run_of_failures_ends_in_the_whole_table_and_then_in_ranges_again():
    consumer = Consumer()
    consumer.hand("start")
    consumer.hand("0", confirmed=True)
    for version in range(1, MOST_UNCONFIRMED + 1):
        assert consumer.hand(str(version)) == ("start", (*map(str, range(version)),), str(version))
    assert consumer.hand("late") == (None, (), "late")
    assert consumer.hand("later") == (None, (), "later")
    assert consumer.hand("next", confirmed=True) == ("later", (), "next")


def test_the_record_is_the_first_releases_unless_it_says_something_new():
    consumer = Consumer()
    consumer.hand("1")
    assert consumer.hand("2", confirmed=True) == consumer.hand() == ("1", (), "2")
    assert consumer.last.schema == 1
    consumer.hand("3")
    assert consumer.last.schema == 2
    consumer.hand("4", confirmed=True)
    assert consumer.last.schema == 1


def test_beside_an_overlapping_run_any_version_on_the_way_may_have_been_handed_out():
    consumer = Consumer()
    consumer.hand("1")
    assert consumer.hand("2", "3", confirmed=True, unprovable=True) == ("1", ("2",), "3")
    assert consumer.hand("4", "5") == ("1", ("2", "3", "4"), "5")
    assert consumer.hand("6", "7") == ("1", ("2", "3", "4", "5"), "7")


def test_a_chosen_start_lasts_until_it_is_confirmed_and_stands_in_for_a_first_load():
    consumer = Consumer()
    assert consumer.hand("5", rewind=Rewind("3", chosen=True)) == ("3", (), "5")
    assert consumer.hand("6", run="next") == ("3", ("5",), "6")
    assert consumer.hand("7", confirmed=True, rewind=Rewind("2", chosen=True)) == ("2", ("6",), "7")
    assert consumer.hand(confirmed=True, run="last") == ("7", (), "7")


def test_a_chosen_start_does_not_stand_in_for_the_load_of_a_recreated_table():
    consumer, chosen = Consumer(), Rewind("2", chosen=True)
    consumer.hand("1")
    recreated = consumer.publish("8", "recreated", table_id="b")
    assert consumer.hand(recreated, confirmed=True, rewind=chosen) == (None, (), "8")
    assert consumer.hand(rewind=chosen) == (None, (), "8")
    assert consumer.hand(confirmed=True, rewind=chosen) == ("2", (), "8")


def test_a_cleared_run_that_never_asked_starts_where_the_next_one_did_if_that_is_known():
    consumer = Consumer()
    for version in "123":
        consumer.hand(version, confirmed=True, run=version)
    rewinds = [consumer.last.rewind_for("other", time(due)) for due in (0.5, 1.5, 3.5)]
    assert rewinds == [Rewind(None), Rewind("1", ("2",)), None]
