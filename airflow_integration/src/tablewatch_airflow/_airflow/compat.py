"""The Airflow names whose homes differ between 2.11 and the releases of 3."""

from __future__ import annotations

from typing import TYPE_CHECKING

import airflow

__all__ = [
    "AIRFLOW_3",
    "AirflowException",
    "AirflowSkipException",
    "Asset",
    "BaseHook",
    "BaseOperator",
    "BaseSensorOperator",
    "PokeReturnValue",
    "Variable",
    "XComArg",
    "conf",
    "get_current_context",
]

_RELEASE = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_3 = _RELEASE >= (3, 0)

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.sdk import Asset, BaseOperator, BaseSensorOperator, Variable, get_current_context
    from airflow.sdk.bases.sensor import PokeReturnValue
    from airflow.sdk.definitions.xcom_arg import XComArg
else:
    from airflow.datasets import Dataset as Asset
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.variable import Variable
    from airflow.models.xcom_arg import XComArg
    from airflow.operators.python import get_current_context
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue

if TYPE_CHECKING or _RELEASE >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook

if TYPE_CHECKING or _RELEASE >= (3, 2):
    from airflow.sdk.configuration import conf
    from airflow.sdk.exceptions import AirflowException, AirflowSkipException
else:
    from airflow.configuration import conf
    from airflow.exceptions import AirflowException, AirflowSkipException
