"""Brings polls forward when a source tells of a commit. Polling stays the guarantee."""

from tablewatch._fleet.wakeups.waker import Waker

__all__ = ["Waker"]
