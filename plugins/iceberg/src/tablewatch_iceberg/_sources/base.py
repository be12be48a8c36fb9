"""What every source of a table's current metadata offers."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from tablewatch_iceberg._metadata.document import Document


class Known(NamedTuple):
    """The location and tag of a document that was read before."""

    location: str
    tag: str


class MetadataSource(Protocol):
    @property
    def route(self) -> str: ...

    def current(self) -> Document: ...

    def changed(self, known: Known) -> Document | None:
        """The current document, or None if it is still the known one."""

    def earlier(self, current: Document, name: str) -> Document:
        """A file beside the current one. The addresses inside metadata are never followed."""

    def warnings(self) -> list[str]: ...
