"""One version for all the tasks of a run: the newest when the first of them asked.

The run's start would be no good as the cut, since a run may publish a version and then read it.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tablewatch_airflow._airflow.state import load_record, save_record, state_key

_RUNS_KEPT = 32


class Pin(msgspec.Struct, frozen=True):
    #: When the run started. Clearing a run that has ended starts it anew, and so frees its pin.
    started: str
    #: Airflow's id of the newest asset event that the run may see.
    event_id: int


class Pins(msgspec.Struct, frozen=True):
    schema: Literal[1]
    #: By run id, oldest first.
    runs: dict[str, Pin]


def pin(dag_run: Any, uri: str, newest: int, lowest: int) -> int:
    """The id of the run's last event.

    :param newest: That of the newest event now.
    :param lowest: A pin below this one is left from an earlier life of the run.
    """
    key = state_key("pin", dag_run.dag_id, uri)
    pins = load_record(key, Pins, "pin running DAGs anew")
    runs = dict(pins.runs) if pins else {}
    known = runs.pop(dag_run.run_id, None)
    started = f"{dag_run.start_date.timestamp():.0f}" if dag_run.start_date else ""
    if known and known.started == started and known.event_id >= lowest:
        return known.event_id
    runs[dag_run.run_id] = Pin(started, newest)
    save_record(key, Pins(1, dict([*runs.items()][-_RUNS_KEPT:])), verify=False)
    return newest
