"""The events, or the change set, that `tablewatch changes --event` is given."""

from __future__ import annotations

import json
from typing import Any, BinaryIO

from tablewatch._changes.change_set import ChangeSet
from tablewatch._model.errors import ConfigError
from tablewatch._tables.table import Table


def announced(file: BinaryIO, table: Table | None) -> ChangeSet | None:
    """`watch --once` prints nothing for an unchanged table, which is then no error here."""
    if not (values := _read_json(file)):
        return None
    if len(values) == 1 and isinstance(values[0], dict) and "to_version" in values[0]:
        found = ChangeSet.from_dict(values[0])
        if table and table.url != found.table:
            raise ConfigError(
                f"the change set is about {found.table}", "Leave TABLE out.", table.url
            )
        return found
    return ChangeSet.from_events(values, table=table.url if table else None)


def _read_json(file: BinaryIO) -> list[Any]:
    """JSON values one after another, or a list of them, in any encoding that JSON may have."""
    content, decoder, values, at = file.read(), json.JSONDecoder(), [], 0
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        while at < len(text):
            value, at = decoder.raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
            while text[at : at + 1].isspace():
                at += 1
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"the event is not JSON ({error})", "Pass it as `tablewatch watch` wrote it."
        ) from None
    return values
