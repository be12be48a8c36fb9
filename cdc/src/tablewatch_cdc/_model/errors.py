"""The error for input that cannot be applied."""

from tablewatch import TablewatchError


class ApplyError(TablewatchError):
    """The source's rows, or the target, cannot be used as they are."""
