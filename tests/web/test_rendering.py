"""`tablewatch.web`, as another server uses it."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tablewatch import Event
from tablewatch._fleet.web.chart import draw
from tablewatch.plugin import Commit, History, Kind, Position
from tablewatch.web import WatchStatus, status_page
from tests.support.web import listed, words

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)


def page(query, *watches):
    status, _, body = status_page(query, lambda table: watches)
    assert status == 200
    return body.decode()


def chart(*times):
    commits = [Commit(Position("id", str(n)), timestamp=time) for n, time in enumerate(times)]
    return draw(History(commits[-1].position, commits), [], NOW)


def places(chart):
    return [mark.x for mark in chart.lanes[Kind.DATA]]


def test_pages_hold_every_watch_once_with_the_troubled_first():
    watches = [WatchStatus(name="default", table=f"s3://lake/t{n:03}") for n in range(250)]
    watches[-1].problems = {"some word of a later release": ""}
    watches[-2].problems = {"stale": "", "failing": ""}
    names = [name for n in (1, 2, 3) for name in listed(page(f"page={n}", *watches))]
    assert names == [f"t{n:03}" for n in (248, 249, *range(248))]
    assert 'href="?q=t&amp;page=2"' in page("q=t", *watches)


@pytest.mark.parametrize("query", ["page=0", "page=-1", "page=²", "page=" + "9" * 5000, "%ff=%ff&"])
def test_an_odd_query_gives_the_list(query):
    assert listed(page(query, WatchStatus(name="default", table="s3://lake/t"))) == ["t"]


def test_an_error_that_is_over_is_not_given_as_the_cause_of_another_problem():
    watch = WatchStatus(name="n", table="s3://lake/t", problems={"stale": ""}, error="a timeout")
    watch.error_time, watch.last_poll = NOW, NOW + timedelta(seconds=1)
    assert "a timeout" not in page("", watch)
    assert "Earlier error a timeout" in words(page("table=s3://lake/t", watch))


def test_no_watches_is_not_good_news():
    assert "Nothing is watched yet" in page("")


def test_only_a_page_that_asks_for_it_refreshes():
    assert "Refresh" not in status_page("", lambda table: [])[1]
    assert status_page("refresh=on", lambda table: [])[1]["Refresh"] == "30"


def with_summary(summary):
    url = "s3://lake/t"
    fields = {"format": "delta", "table_id": "id", "version": "7", "dedup_id": "x"}
    event = Event(change="new_version", table=url, summary=summary, **fields)
    return words(page(f"table={url}", WatchStatus(name="n", table=url, last_event=event)))


def test_a_summary_is_spelled_out():
    text = with_summary(
        {
            "net_rows": 1180,
            "files_added": 3,
            "files_removed": 0,
            "partitions": [{"day": n, "shop": None} for n in range(20)],
            "bounds": {"amount": {"min": 0, "max": 9.5}, "note": None},
            "columns": {"added": ["<c>"], "dropped": [], "renamed": {"a": "b"}, "retyped": []},
        }
    )
    assert "Net rows +1,180 Files 3 added, 0 removed Partitions day=0, shop=null day=1" in text
    assert "day=11, shop=null and 8 more amount 0 to 9.5 note unknown" in text
    assert text.endswith("Columns added <c> Columns renamed a → b")


def test_what_a_summary_does_not_know_is_not_shown_as_nothing():
    keys = "net_rows", "files_added", "files_removed", "partitions", "columns"
    text = with_summary(dict.fromkeys(keys) | {"bounds": {}})
    assert "Net rows unknown Files unknown added, unknown removed Partitions unknown" in text


def test_commits_are_placed_by_their_times_up_to_now():
    drawn = chart(*(NOW - timedelta(hours=hours) for hours in (24, 18, 6)))
    assert places(drawn) == [2, 26, 74]
    assert drawn.ticks == [
        (2, "12:00"),
        (26, "18:00"),
        (50, "02 Mar"),
        (74, "06:00"),
        (98, "12:00"),
    ]


def test_commits_of_long_ago_fill_the_width():
    assert places(chart(NOW - timedelta(days=401), NOW - timedelta(days=400))) == [2, 98]


def test_commits_without_times_are_spaced_evenly():
    drawn = chart(None, NOW, None)
    assert (places(drawn), drawn.ticks[1]) == ([2, 50, 98], (50, "1"))


@pytest.mark.parametrize(
    "times",
    [
        [NOW],
        [NOW - timedelta(days=1)] * 2,
        [NOW + timedelta(days=1), NOW],
        [datetime.fromtimestamp(0, UTC), datetime(9000, 1, 1, tzinfo=UTC)],
        [NOW - timedelta(milliseconds=5), NOW],
    ],
)
def test_any_times_stay_inside_the_chart(times):
    drawn = chart(*times)
    assert all(2 <= x <= 98 for x in [*places(drawn), *dict(drawn.ticks)])
    assert len(drawn.ticks) <= 7
    assert all(re.search(r"\d", label) for _, label in drawn.ticks)
