"""The Airflow names whose homes differ between 2.11 and the releases of 3."""

from __future__ import annotations

from typing import TYPE_CHECKING

import airflow

__all__ = [
    "AIRFLOW_3",
    "HAS_PARTITION_KEYS",
    "AirflowException",
    "AirflowNotFoundException",
    "AirflowSkipException",
    "Asset",
    "BaseHook",
    "BaseOperator",
    "BaseSensorOperator",
    "PokeReturnValue",
    "Stats",
    "Variable",
    "XComArg",
    "conf",
    "get_current_context",
    "get_parsing_context",
]

_RELEASE = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_3 = _RELEASE >= (3, 0)
#: Whether a task can give its events partition keys. On 3.2 only a run has one.
HAS_PARTITION_KEYS = _RELEASE >= (3, 3)

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.sdk import (
        Asset,
        BaseOperator,
        BaseSensorOperator,
        Variable,
        get_current_context,
        get_parsing_context,
    )
    from airflow.sdk.bases.sensor import PokeReturnValue
    from airflow.sdk.definitions.xcom_arg import XComArg
else:
    from airflow.datasets import Dataset as Asset
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.variable import Variable
    from airflow.models.xcom_arg import XComArg
    from airflow.operators.python import get_current_context
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue
    from airflow.utils.dag_parsing_context import get_parsing_context

if TYPE_CHECKING or _RELEASE >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook

if TYPE_CHECKING or _RELEASE >= (3, 2):
    from airflow.sdk.configuration import conf
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowNotFoundException,
        AirflowSkipException,
    )
    from airflow.sdk.observability.stats import Stats
else:
    from airflow.configuration import conf
    from airflow.exceptions import AirflowException, AirflowNotFoundException, AirflowSkipException
    from airflow.stats import Stats
