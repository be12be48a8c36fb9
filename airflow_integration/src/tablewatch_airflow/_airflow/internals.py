"""All that is used of Airflow's and its providers' private names. A test checks each."""

from __future__ import annotations

import sys
from operator import methodcaller
from typing import TYPE_CHECKING

from tablewatch_airflow._airflow.compat import AIRFLOW_3

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.sdk.definitions._internal.mixins import ResolveMixin as ResolveMixin
else:
    from airflow.utils.mixins import ResolveMixin as ResolveMixin

# Each takes the Databricks provider's hook.
databricks_token = methodcaller("_get_token")
databricks_azure_headers = methodcaller("_get_aad_headers")

#: In the ValueError of a state store that serves several assets.
SEVERAL_ASSETS = "concrete inlets"


def is_supervised() -> bool:
    """Whether this process reaches Airflow 3 through a supervisor, and not through its database."""
    return hasattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS")
