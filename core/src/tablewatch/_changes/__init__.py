"""From an event to the rows that changed."""

from tablewatch._changes.change_set import ChangeSet

__all__ = ["ChangeSet"]
