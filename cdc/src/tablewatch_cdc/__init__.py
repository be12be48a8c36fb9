"""SCD1 and SCD2 tables that stay correct under late, duplicate and replayed changes."""

from tablewatch_cdc._apply import apply
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.groups import Csv, Dumps, Shape, Validity
from tablewatch_cdc._model.summary import Summary

__all__ = ["ApplyError", "Csv", "Dumps", "Shape", "Summary", "Validity", "apply"]
