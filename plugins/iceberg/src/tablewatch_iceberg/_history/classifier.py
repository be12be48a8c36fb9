"""A snapshot's kind. Its summary can show that it holds data, but never that it holds none."""

from __future__ import annotations

from tablewatch.plugin import Commit, Kind, Verdict

_SHOWN = ("added-records", "deleted-records", "added-delete-files", "removed-delete-files")


def classify(commit: Commit) -> Verdict:
    if commit.operation == "replace":
        if commit.details["parent"] is not None:
            return Verdict(Kind.MAINTENANCE, "a replace snapshot: files rewritten, same rows")
        return Verdict(Kind.DATA, "a replace snapshot with no parent, so its rows are new")
    if commit.details.get("proven_empty"):
        return Verdict(Kind.NOOP, "its manifests show that no row was added or removed")
    summary = commit.details["summary"]
    counts = [f"{name} {summary[name]}" for name in _SHOWN if summary.get(name, "0") != "0"]
    return Verdict(Kind.DATA, ", ".join(counts) or "no manifests show that it is empty")
