"""An instant's kind comes from its content: compaction completes as a plain `commit`."""

from __future__ import annotations

from tablewatch.plugin import Commit, Kind, Verdict
from tablewatch_hudi._timeline import WRITES

_BY_ACTION = {
    "clean": Verdict(Kind.MAINTENANCE, "a clean, which deletes old file versions"),
    "indexing": Verdict(Kind.METADATA, "builds an index"),
    "savepoint": Verdict(Kind.METADATA, "a savepoint"),
    "restore": Verdict(Kind.DATA, "a restore"),
    "rollback": Verdict(Kind.DATA, "a rollback, which may undo a completed write"),
}


def classify(commit: Commit) -> Verdict | None:
    details = commit.details
    if details["only_failed_writes"]:
        return Verdict(Kind.MAINTENANCE, "a rollback of writes that were never seen to complete")
    if details["action"] not in WRITES:
        return _BY_ACTION.get(details["action"])
    if service := details["service"]:
        return Verdict(Kind.MAINTENANCE, f"{service}: files rewritten, same rows")
    written, replaced = details["files_written"], details["files_replaced"]
    # These lists are the commit itself, so empty ones prove it empty. Missing ones prove nothing.
    if written is None:
        return Verdict(Kind.DATA, "it does not say which files it wrote")
    if replaced is None:
        return Verdict(Kind.DATA, "it does not say which files it replaced")
    if written or replaced:
        return Verdict(Kind.DATA, f"files written: {written}, replaced: {replaced}")
    return Verdict(Kind.NOOP, "no file was written or replaced")
