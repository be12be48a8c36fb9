"""SCD1 and SCD2 tables that stay correct under late, duplicate and replayed changes."""

from tablewatch_cdc._apply import apply
from tablewatch_cdc._errors import ApplyError
from tablewatch_cdc._summary import Summary

__all__ = ["ApplyError", "Summary", "apply"]
