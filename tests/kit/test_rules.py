"""Each rule of the conformance suite fails a plugin that breaks it."""

import inspect
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tablewatch import Kind, Table, TableNotFoundError, plugin
from tablewatch.plugin import Commit, Continuity, History, Position
from tablewatch.testing import FormatConformance, Writer

RULES = [name.removeprefix("test_") for name in vars(FormatConformance) if name.startswith("test_")]


class Toy(Writer, plugin.HistoryReader):
    """A format in memory, with its writer. `fault` names the one rule that it breaks."""

    def __init__(self):
        self.plugins = plugin.Plugins(self)
        self.begin(None)

    def begin(self, fault):
        self.fault = fault
        self.id, self.count, self.log, self.undone = 0, 0, [], []

    @plugin.hookimpl
    def tablewatch_history_reader(self):
        return plugin.Format("toy", lambda table: self, schemes=("toy",))

    @plugin.hookimpl
    def tablewatch_commit_classifier(self):
        return plugin.CommitClassifier("toy", self.classify)

    @plugin.hookimpl
    def tablewatch_recreation_detector(self):
        return plugin.RecreationDetector("toy", self.detect)

    def table(self):
        return Table("toy://host/orders", plugins=self.plugins)

    def append(self, operation="append"):
        self.count += 1
        state = {"files": (1, 2) if self.fault == "positions_survive_json" else [1, 2]}
        zone = None if self.fault == "history_is_oldest_first_with_zoned_times" else UTC
        position = Position(str(self.id), str(self.count), None, state)
        self.log.append(Commit(position, operation, datetime(2026, 3, 1, tzinfo=zone)))
        return position.version

    def compact(self):
        self.append("compact")

    def expire(self):
        del self.log[:-1]

    def recreate(self):
        self.id += self.fault != "recreation_is_reported"
        self.count, self.log = 0, []

    def roll_back(self, version):
        while self.log[-1].version != version:
            self.undone.append(self.log.pop().version)

    def read(self, since):
        if not self.log:
            if self.fault == "a_missing_table_is_an_error":
                return History(since, found=since)
            raise TableNotFoundError("there is no table")
        head, versions = self.log[-1].position, [each.version for each in self.log]
        if self.fault == "reading_resumes_from_any_commit":
            head = replace(head, fingerprint="head")
        if since is None or since.version.lstrip("0") not in versions:
            if since is None and self.fault == "a_cold_start_enrolls_at_the_head":
                head = replace(head, version=f"0{head.version}")
            return History(head, self.log)
        commits = self.log[versions.index(since.version.lstrip("0")) + 1 :]
        match self.fault:
            case "an_unchanged_table_is_silent" if not commits and len(versions) == self.count == 1:
                commits = self.log[-1:]
            case "new_data_fires_once_for_the_newest" if len(commits) == 2 == int(since.version):
                commits = commits[:1]
            case "every_commit_is_given_in_order" if len(commits) > 2:
                commits = [commits[1], commits[0], *commits[2:]]
            case "data_behind_compaction_fires" if self.log[-1].operation == "compact":
                commits = commits[-1:]
            case "compaction_does_not_fire" if len(commits) == 1:
                commits = [replace(commits[0], operation="append")]
            case "reading_resumes_from_any_commit" if not since.fingerprint:
                return History(head, self.log)
        return History(head, commits, since)

    def locate(self, version):
        if self.fault == "a_baseline_counts_as_published":
            return self.log[-1].position
        return replace(super().locate(version), fingerprint="head")

    def classify(self, commit):
        if commit.operation == "compact":
            return plugin.Verdict(Kind.MAINTENANCE, "same rows")
        return None

    def detect(self, since, history):
        has_expired = self.count > len(self.log) + len(self.undone)
        match self.fault:
            case "expiry_past_the_checkpoint_is_a_gap" if has_expired:
                return Continuity.CONTINUOUS
            case "expiry_behind_the_checkpoint_is_silent" if has_expired and not history.commits:
                return Continuity.GAP
            case "a_rollback_is_reported":
                return None
        return Continuity.ROLLBACK if since.version.lstrip("0") in self.undone else None


class TestASoundPlugin(FormatConformance):
    @pytest.fixture
    def writer(self):
        return Toy()


class TestABrokenPlugin:
    start = FormatConformance.start

    @pytest.fixture
    def writer(self):
        return Toy()

    @pytest.mark.parametrize("fault", RULES)
    def test_fails_the_rule_that_it_breaks_and_no_other(self, writer, start, fault):
        failed = []
        for name in RULES:
            writer.begin(fault)
            rule = getattr(FormatConformance(), f"test_{name}")
            given = {"writer": writer, "start": start, "commits": 3}
            try:
                rule(*(given[name] for name in inspect.signature(rule).parameters))
            except (AssertionError, pytest.fail.Exception):
                failed.append(name)
        assert failed == [fault]
