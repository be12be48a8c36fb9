"""Small JSON records that are kept in Airflow's database."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any, Protocol

from tablewatch import CheckpointError
from tablewatch_airflow._airflow.compat import Variable


class State(Protocol):
    """The part of an asset's state store that is used here."""

    def get(self, key: str) -> Any: ...
    def set(self, key: str, value: Any) -> None: ...


class Variables:
    """A `State` for where Airflow has no state store."""

    def get(self, key: str) -> Any:
        text = Variable.get(key, None)
        try:
            return None if text is None else json.loads(text)
        except ValueError:
            # Its reader refuses it along with any other corrupt record.
            return text

    def set(self, key: str, value: Any) -> None:
        Variable.set(key, json.dumps(value), "Kept by tablewatch")
        # Before Airflow 3.3, a write that fails is only logged.
        if self.get(key) != value:
            raise CheckpointError(
                f"the Variable {key} does not hold what was just written",
                "Check the API server, and that no secrets backend defines this Variable.",
            )


def state_key(kind: str, label: str, *identity: object) -> str:
    """A key that people can recognize by `label`, and that fits a Variable and a URL path."""
    digest = hashlib.sha256(json.dumps([label, *identity]).encode()).hexdigest()[:16]
    return f"tablewatch.{kind}.{re.sub(r'[^A-Za-z0-9]+', '_', label)[-80:]}.{digest}"
