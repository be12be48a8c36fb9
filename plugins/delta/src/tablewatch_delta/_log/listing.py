"""The files in `_delta_log`, by version."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tablewatch import ConfigError, TableNotFoundError
from tablewatch.plugin import FileInfo, Storage

LOG = "_delta_log"

# PROTOCOL.md, "Checkpoints": classic, multi-part, and v2 with a UUID.
_CHECKPOINT = re.compile(
    r"\.checkpoint(?:\.(\d{10})\.(\d{10})|\.[0-9a-fA-F-]{36})?\.(?:parquet|json)"
)
_COMPACTION = re.compile(r"\.(\d{20})\.compacted\.json")


def commit_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


def parse_version(version: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", version):
        raise ConfigError(f"{version!r} is not a Delta version", "Give a whole number, 0 or more.")
    return int(version)


class Listing:
    """What one listing of the log showed. Subfolders, such as staged commits, are never in it."""

    def __init__(self, files: Iterable[FileInfo]) -> None:
        self.commits: dict[int, FileInfo] = {}
        self.checksums: dict[int, FileInfo] = {}
        #: The parts of one whole checkpoint for each version that has any.
        self.checkpoints: dict[int, list[FileInfo]] = {}
        #: By last version: the first version, and the file.
        self.compactions: dict[int, tuple[int, FileInfo]] = {}
        parts: defaultdict[tuple[int, int], dict[int, FileInfo]] = defaultdict(dict)
        for file in files:
            digits, suffix = file.name[:20], file.name[20:]
            if not (suffix and digits.isascii() and digits.isdigit()):
                continue
            version = int(digits)
            if suffix == ".json":
                self.commits[version] = file
            elif suffix == ".crc":
                self.checksums[version] = file
            elif match := _COMPACTION.fullmatch(suffix):
                self.compactions.setdefault(int(match[1]), (version, file))
            # An empty checkpoint is one that a writer has only begun.
            elif (match := _CHECKPOINT.fullmatch(suffix)) and file.size:
                if match[2]:
                    parts[version, int(match[2])][int(match[1])] = file
                else:
                    self.checkpoints[version] = [file]
        for (version, count), found in parts.items():
            if all(number in found for number in range(1, count + 1)):
                self.checkpoints.setdefault(version, list(found.values()))
        #: A checkpoint can be all there is.
        self.head = max([*self.commits, *self.checkpoints], default=None)

    def require_head(self) -> int:
        if self.head is None:
            raise TableNotFoundError(
                f"there is no Delta table here: {LOG} is missing or holds no commit",
                "Check the path. If the table is being recreated, try again.",
            )
        return self.head

    def bases(self, version: int) -> Iterator[int]:
        """The checkpoints from which commits lead to a version, newest first; -1 is no table."""
        for each in range(version, -1, -1):
            if each in self.checkpoints:
                yield each
            if each not in self.commits:
                return
        yield -1

    def file_at(self, version: int) -> FileInfo | None:
        """The file that stands for a version: its commit, or else its checkpoint."""
        if version in self.commits:
            return self.commits[version]
        return self.checkpoints[version][0] if version in self.checkpoints else None

    def is_whole_after(self, version: int) -> bool:
        """Whether every commit after a version, up to the head, is there."""
        newer = sum(each > version for each in self.commits)
        return self.head is not None and newer == self.head - version


def list_log(storage: Storage, start: int = 0) -> Listing:
    """List from a version on, in one request where the store allows it."""
    # ":" sorts just after the digits, which ends the listing before `_sidecars` and the like.
    return Listing(storage.files(LOG, after=f"{start:020}" if start else "", before=":"))
