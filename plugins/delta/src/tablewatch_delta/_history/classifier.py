"""A Delta commit's kind comes from its actions: operation names are optional, and mislead."""

from __future__ import annotations

from functools import lru_cache

from tablewatch.plugin import Commit, Kind, Verdict

_VACUUM_MARKERS = ("VACUUM START", "VACUUM END")


def classify_actions(commit: Commit) -> Verdict:
    details = commit.details
    if count := details["data_files"]:
        return _changed(count)
    if count := details["change_files"]:
        return Verdict(Kind.DATA, f"{_files(count)} of change data")
    if details["unknown_actions"]:
        return Verdict(Kind.DATA, "holds an action that this release does not know")
    if count := details["rearranged_files"]:
        return Verdict(Kind.MAINTENANCE, f"{_files(count)} added or removed, none with dataChange")
    if commit.operation in _VACUUM_MARKERS:
        return Verdict(Kind.MAINTENANCE, "a VACUUM marker, with no file actions")
    if details["metadata_changed"]:
        return Verdict(Kind.METADATA, "only schema, properties or protocol")
    return Verdict(Kind.NOOP, "no file or metadata actions")


@lru_cache(maxsize=256)
def _changed(count: int) -> Verdict:
    return Verdict(Kind.DATA, f"{_files(count)} added or removed with dataChange")


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count} files"
