"""Every error that tablewatch raises on purpose."""

from __future__ import annotations

from tablewatch._model.text import printable, redact


class TablewatchError(Exception):
    """One line that says which table, what is wrong and what to do. It holds no secret."""

    def __init__(self, problem: str, advice: str = "", table: str | None = None) -> None:
        self.problem = printable(redact(problem))
        self.advice = printable(redact(advice))
        self.table = table
        super().__init__(self.problem, self.advice)

    def __str__(self) -> str:
        where = f"{printable(redact(self.table))}: " if self.table else ""
        return f"{where}{self.problem.rstrip('.')}. {self.advice}".rstrip()


class ConfigError(TablewatchError, ValueError):
    """An argument or setting is wrong. Trying again cannot help."""


class PluginError(TablewatchError):
    """A plugin is broken, or the one that is needed is not installed."""


class TableError(TablewatchError):
    """A table cannot be read. Its checkpoint stays where it was."""


class TableNotFoundError(TableError):
    """There is no table at that address."""


class TableRecreatedError(TableError):
    """The table was recreated, and the policy says to fail."""


class HistoryGapError(TableError):
    """Some commits since the checkpoint cannot be seen, and the policy says to fail."""


class ChangeSetError(TableError):
    """The changed rows cannot be given exactly."""


class CheckpointError(TablewatchError):
    """A checkpoint cannot be read or written, or belongs to another sink."""


class SinkError(TablewatchError):
    """A sink did not take an event. The event stays pending."""
