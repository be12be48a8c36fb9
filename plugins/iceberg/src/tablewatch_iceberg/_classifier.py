"""A snapshot's kind comes from its summary. A count that is missing is unknown, not zero."""

from __future__ import annotations

from collections.abc import Mapping

from tablewatch.plugin import Commit, Kind, Verdict

_CHANGES = ("added-", "deleted-", "removed-")
_TOTALS = ("total-records", "total-data-files", "total-delete-files", "total-files-size")
_SHOWN = ("added-records", "deleted-records", "added-delete-files", "removed-delete-files")


def classify(commit: Commit) -> Verdict:
    summary, has_parent = commit.details["summary"], commit.details["parent"] is not None
    if commit.operation == "replace":
        if has_parent:
            return Verdict(Kind.MAINTENANCE, "a replace snapshot: files rewritten, same rows")
        return Verdict(Kind.DATA, "a replace snapshot with no parent, so its rows are new")
    before = commit.details["parent_summary"] if has_parent else dict.fromkeys(_TOTALS, "0")
    if _is_empty(commit.operation, summary, before or {}):
        return Verdict(Kind.NOOP, "its summary shows that no row was added or removed")
    counts = [f"{name} {summary[name]}" for name in _SHOWN if summary.get(name, "0") != "0"]
    return Verdict(Kind.DATA, ", ".join(counts) or "its summary does not show that it is empty")


def _is_empty(operation: str | None, summary: Mapping[str, str], before: Mapping[str, str]) -> bool:
    if operation not in ("append", "overwrite", "delete"):
        return False
    counts = {name: value for name, value in summary.items() if name.startswith(_CHANGES)}
    changed = {name for name, value in counts.items() if value != "0"}
    compared = {name for name in _TOTALS if name in summary and name in before}
    moved = {name for name in compared if summary[name] != before[name]}
    if operation == "append" and counts.get("added-records") == "0":
        # Some writers add files that hold no rows.
        return changed <= {"added-data-files", "added-files-size"} and "total-records" not in moved
    if changed or moved:
        return False
    if summary.get("changed-partition-count") == "0":
        return True
    if operation == "append":
        return "added-data-files" in counts or "total-data-files" in compared
    # As many rows can go as come, so here every total must be known.
    stated = {"added-data-files", "deleted-data-files", "added-delete-files"} <= counts.keys()
    return stated or len(compared) == len(_TOTALS)
