"""Holds the events that a receiver took against the commits that the tables have."""

from dataclasses import dataclass, field


@dataclass
class Audit:
    events: int = 0
    duplicates: int = 0
    lost: list = field(default_factory=list)
    #: Events that do not follow the one before.
    breaks: list = field(default_factory=list)
    #: Redeliveries that differ, and events for commits that changed no data.
    wrong: list = field(default_factory=list)

    def distinct(self, deliveries):
        """Drop repeats as a consumer would, and keep the order of arrival."""
        first = {}
        for event in deliveries:
            if first.setdefault((event["name"], event["dedup_id"]), event) != event:
                self.wrong.append(event)
        self.events += len(first)
        self.duplicates += len(deliveries) - len(first)
        return list(first.values())

    def check_sequence(self, events):
        self.breaks += [event for at, event in enumerate(events, 1) if event["sequence"] != at]

    def check_table(self, events, commits, every_commit):
        """`commits` says for each version, oldest first, whether it changed data."""
        versions, covered, previous = list(commits), set(), None
        for event in events:
            if event["previous_version"] != previous or event["history_gap"]:
                self.breaks.append(event)
            after, previous = event["previous_version"], event["version"]
            if not commits.get(previous):
                self.wrong.append(event)
            elif every_commit:
                covered.add(previous)
            else:
                start = versions.index(after) + 1 if after else 0
                covered.update(versions[start : versions.index(previous) + 1])
        self.lost += [
            version for version in versions if commits[version] and version not in covered
        ]
