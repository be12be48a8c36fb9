"""Passes results between tasks through XCom: as they are, or by reference."""

from tablewatch_airflow._dataflows.arrow import ArrowDataflow
from tablewatch_airflow._dataflows.base import Dataflow
from tablewatch_airflow._dataflows.change_sets import ChangeSetDataflow

__all__ = ["ArrowDataflow", "ChangeSetDataflow", "Dataflow"]
