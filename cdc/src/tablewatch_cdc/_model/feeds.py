"""What `--feed` stands for. It is worked out on each run, so only the flag itself is stored."""

from __future__ import annotations

from typing import Any

from tablewatch import ConfigError

#: Debezium's sequence, unless the user names another.
SOURCE_TIME = "_source_time"
#: Two numbers that place a change in the database's log.
LOG_POSITION = ("__tw_major", "__tw_minor")
#: As the last tiebreak, it says that the others are a position in a database's log, which then
#: outranks the sequence. It is false for a row that a snapshot read.
STREAMED = "__tw_streamed"
#: It may come just before `STREAMED`, and is true in the first transaction after a snapshot. That
#: one may have been committed before the snapshot's rows were stamped, and still be missing there.
OPENING = "__tw_opening"
#: Debezium's `op`. A `d` may have no more of its row than the key, and a `t` has not even that.
OPERATION = "__tw_op"
#: The conditions for those two. A user's own is joined to them.
IS_DELETE, IS_TRUNCATE = f"{OPERATION} = 'd'", f"{OPERATION} = 't'"
#: In a delivery, a list of the columns that a record leaves as they were. It may be null.
UNCHANGED = "__tw_unchanged"
#: With a table's name after it, a column without values, by which a target remembers its source.
TABLE_MARK = "__tw_table "
#: The `op` of DMS: I, U or D.
DMS_OP = "Op"


def with_preset(given: dict[str, Any]) -> dict[str, Any]:
    """Options in their plain form, with those that their feed implies."""
    feed = given.get("feed")
    if feed == "debezium":
        return given | _debezium(given)
    if feed == "dms":
        return given | _dms(given)
    if feed is not None:
        raise ConfigError(f"the feed is {feed!r}", "Use debezium or dms.")
    return given


def _debezium(given: dict[str, Any]) -> dict[str, Any]:
    preset: dict[str, Any] = {
        "delete_when": _or(given.get("delete_when"), IS_DELETE),
        "truncate_when": _or(given.get("truncate_when"), IS_TRUNCATE),
    }
    if given.get("sequence_by"):
        return preset
    if given.get("tiebreak"):
        raise ConfigError(
            "--tiebreak does not apply: the database's log decides the order",
            "Leave it out, or give an order of your own with --sequence-by.",
        )
    return preset | {"sequence_by": [SOURCE_TIME], "tiebreak": [*LOG_POSITION, OPENING, STREAMED]}


def _dms(given: dict[str, Any]) -> dict[str, Any]:
    preset = {"delete_when": _or(given.get("delete_when"), f"{DMS_OP} = 'D'")}
    place = ["_dms_file", "_row"]
    if given.get("sequence_by"):
        own = given.get("tiebreak", [])
        return preset | {"tiebreak": own + [name for name in place if name not in own]}
    return preset | {"sequence_by": place, "sequence_as": "text"}


def _or(own: str | None, condition: str) -> str:
    # The line break ends a comment.
    return f"({own}\n) OR {condition}" if own else condition
