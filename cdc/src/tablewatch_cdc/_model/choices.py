"""What a target remembers of the user's choices, as a part of its state."""

from __future__ import annotations

from typing import Any

import msgspec


class Usage(msgspec.Struct, frozen=True):
    """Options that runs have had, in the form that `Options.parse` takes."""

    options: dict[str, Any]
    #: Digests of the sources that were last applied with them.
    sources: tuple[str, ...] = ()


class Choices(msgspec.Struct, frozen=True, omit_defaults=True):
    #: The names that the target's files have for `START` and `END`, and that of its flag.
    valid_from: str | None = None
    valid_to: str | None = None
    current: str | None = None
    #: The URL of the table or file that the target starts from.
    seed: str | None = None
    #: The version that a mirror starts from.
    from_version: str | None = None
    #: The newest is last. A target of the first release has none.
    usages: tuple[Usage, ...] = ()

    @property
    def needs_schema_2(self) -> bool:
        return any((self.valid_from, self.valid_to, self.current, self.seed, self.from_version))
