"""With schema on read, a column keeps its id and old files keep the name that it had."""

from __future__ import annotations

import re

import msgspec

from tablewatch import ChangeSetError
from tablewatch.plugin import Storage
from tablewatch_hudi._changes.columns import Columns, field_ids

_FOLDER = ".hoodie/.schema"


class Renames:
    def __init__(self, storage: Storage) -> None:
        names = (file.name for file in storage.files(_FOLDER))
        # The newest file holds all the schemas.
        newest = max((n for n in names if re.fullmatch(r"[0-9_]+\.schemacommit", n)), default=None)
        history = msgspec.json.decode(storage.read(f"{_FOLDER}/{newest}")) if newest else {}
        schemas = {each["version_id"]: field_ids(each) for each in history.get("schemas", ())}
        self._schemas = sorted(schemas.items())

    def ids_at(self, time: str) -> dict[str, int]:
        """The first schema also stands for the time before it."""
        older = [ids for version, ids in self._schemas if version <= int(time)]
        return older[-1] if older else self._schemas[0][1] if self._schemas else {}

    def old_names(self, columns: Columns, time: str) -> dict[str, str | None]:
        """Each column that a file of this time has under another name, or must not give (None)."""
        then = self.ids_at(time)
        by_id = {id: name for name, id in then.items()}
        names: dict[str, str | None] = {}
        for name, id in columns.ids.items():
            old = by_id.get(id)
            top, dot, inner = name.partition(".")
            # Its name in the file, if only its column was renamed.
            expected = f"{names.get(top, top)}.{inner}" if dot else name
            if old != expected and (old or expected in then):
                if dot:
                    raise refusal(name)
                names[name] = old
        return names


def refusal(name: str) -> ChangeSetError:
    return ChangeSetError(
        f"{name} was renamed, or dropped and added again, "
        "which cannot be followed in a nested field or in a log file",
        "Have Hudi compact or cluster the table, and then reload all of it.",
    )
