"""The errors for input that cannot be applied."""

from __future__ import annotations

from tablewatch import TablewatchError


class ApplyError(TablewatchError):
    """The source's rows, or the target, cannot be used as they are."""


class RefusedError(ApplyError):
    """A batch's records are at fault, and none of them was written.

    The advice says "run again" where that is the way on. A table cannot take a commit back, so
    its source adds the flag that passes over one.
    """
