"""What Airflow's provider discovery reads. It must import nothing heavy."""

from __future__ import annotations

from typing import Any


def provider_info() -> dict[str, Any]:
    # No URI scheme is claimed: the last provider to claim one silently takes it from the others.
    return {
        "package-name": "tablewatch-airflow",
        "name": "tablewatch",
        "description": "An asset event for each new data version of a lakehouse table.",
    }
