"""One element of a task's result, by position or key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tablewatch import TablewatchError

Index = int | str


def element(result: Any, index: Index, task: Any) -> Any:
    if isinstance(result, Mapping):
        if _key(result, index) in result:
            return result[_key(result, index)]
        found = f"a dict with the keys {list(result)[:20]}"
    elif isinstance(result, Sequence) and not isinstance(result, str | bytes):
        if isinstance(index, int) and -len(result) <= index < len(result):
            return result[index]
        found = f"a sequence of {len(result)} elements"
    else:
        found = "nothing" if result is None else f"a {type(result).__name__}"
    raise TablewatchError(
        f"the result of the task {task.task_id} has no element {index!r}: it is {found}",
        "Correct the dataflow's index, or what the task returns.",
    )


def with_element(result: Any, index: Index, value: Any) -> Any:
    if isinstance(result, Mapping):
        return {**result, _key(result, index): value}
    elements = list(result)
    elements[int(index)] = value
    return tuple(elements) if isinstance(result, tuple) else elements


def _key(result: Mapping[Any, Any], index: Index) -> Index:
    # XCom is JSON, which turns a number key into text.
    return index if index in result else str(index)
