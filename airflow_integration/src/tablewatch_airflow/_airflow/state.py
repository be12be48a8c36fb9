"""Small JSON records that are kept in Airflow's database."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any, Protocol, TypeVar

import msgspec

from tablewatch import CheckpointError
from tablewatch_airflow._airflow.compat import AIRFLOW_3, Variable
from tablewatch_airflow._airflow.internals import is_supervised

_Record = TypeVar("_Record")
_DESCRIPTION = "Kept by tablewatch"


class State(Protocol):
    """The part of an asset's state store that is used here."""

    def get(self, key: str) -> Any: ...
    def set(self, key: str, value: Any) -> None: ...


class Variables:
    """A `State` for where Airflow has no state store."""

    def get(self, key: str) -> Any:
        text = _variable_class().get(key, None)
        try:
            return None if text is None else json.loads(text)
        except ValueError:
            # Its reader refuses it along with any other corrupt record.
            return text

    def set(self, key: str, value: Any) -> None:
        _variable_class().set(key, json.dumps(value), _DESCRIPTION)
        # Before Airflow 3.3, a write that fails is only logged.
        if self.get(key) != value:
            raise CheckpointError(
                f"the Variable {key} does not hold what was just written",
                "Check the API server, and that no secrets backend defines this Variable.",
            )


def load_record(key: str, kind: type[_Record], cure: str) -> _Record | None:
    """:param cure: What deleting the Variable would do."""
    fields = Variables().get(key)
    try:
        return None if fields is None else msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise CheckpointError(
            f"the Variable {key} is corrupt or from a newer release ({error})",
            f"Upgrade tablewatch, or delete the Variable to {cure}.",
        ) from None


def save_record(key: str, record: msgspec.Struct, *, verify: bool = True) -> None:
    """Leave out `verify` where several writers may rightly overwrite each other."""
    text = msgspec.json.encode(record).decode()
    if verify:
        Variables().set(key, json.loads(text))
    else:
        _variable_class().set(key, text, _DESCRIPTION)


def _variable_class() -> Any:
    # Outside a task, trigger or DAG processor, as under `airflow dags list`, the SDK's cannot work.
    if AIRFLOW_3 and not is_supervised():
        from airflow.models.variable import Variable as DatabaseVariable

        return DatabaseVariable
    return Variable


def state_key(kind: str, label: str, *identity: object) -> str:
    """A key that people can recognize by `label`, and that fits a Variable and a URL path."""
    digest = hashlib.sha256(json.dumps([label, *identity]).encode()).hexdigest()[:16]
    return f"tablewatch.{kind}.{re.sub(r'[^A-Za-z0-9]+', '_', label)[-80:]}.{digest}"
