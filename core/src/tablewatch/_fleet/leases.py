"""Leases: how replicas with one config share its tables.

Tables fall into shards, and rendezvous hashing says which live replica should have each. A
replica's heartbeat lists the shards that it claims. It polls a shard only once it has written its
claim and then read that no live replica has the same one; of two that claim at once, at least
one sees the other. Claims lapse when the heartbeat is older than its lease.

Leases only spare duplicate work. Checkpoints are safe without them, by compare-and-swap.
"""

from __future__ import annotations

import logging
import os
import platform
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256

import msgspec

from tablewatch._model.errors import CheckpointError
from tablewatch._model.records import decode_record, versioned
from tablewatch._plugins.store import CheckpointStore

_SCHEMA = 1
log = logging.getLogger("tablewatch")

_SHARDS = 256
# Deleting a lease could race with its renewal, so that waits until its owner is long gone.
_FORGET_SECONDS = 3600


class Process(msgspec.Struct, frozen=True):
    host: str
    pid: int
    #: Processes with the same value see the same pids. Empty where that cannot be known.
    pid_space: str

    @classmethod
    def this(cls) -> Process:
        return cls(platform.node(), os.getpid(), _pid_space())

    def is_gone(self) -> bool:
        """True only if it certainly is, which spares a restarted watcher the wait for a lease."""
        if not self.pid_space or self.pid_space != _pid_space():
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


@versioned(_SCHEMA)
class _Lease(msgspec.Struct, frozen=True):
    schema: int
    process: Process
    seconds: float
    shards: frozenset[int]


def shard_of(name: str, table: str) -> int:
    return zlib.crc32(f"{name}\n{table}".encode(errors="replace")) % _SHARDS


class Leases:
    """One thread calls `renew`; any may call `holds`.

    :param busy: Gives the shards that are being polled, which are handed over only afterwards.
    """

    def __init__(
        self,
        store: CheckpointStore,
        fleet: str,
        replica: str,
        seconds: float,
        busy: Callable[[], set[int]],
    ) -> None:
        self._store = store
        self._prefix = f"lease/{fleet}/"
        self._key = self._prefix + replica
        self._seconds = seconds
        self._busy = busy
        self._claimed: frozenset[int] = frozenset()
        self._written = -float("inf")
        self._lapsed: list[str] = []
        # One attribute, so that a reader never sees new shards with an old deadline.
        self._held: tuple[frozenset[int], float] = frozenset(), 0.0
        self.replicas = 1

    def holds(self, shard: int) -> bool:
        shards, until = self._held
        return shard in shards and time.monotonic() < until

    def is_current(self) -> bool:
        return time.monotonic() < self._held[1]

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._seconds / 3

    def renew(self, along: Mapping[str, str | None]) -> frozenset[int]:
        """Look at the other replicas, write if there is a need, and give the shards gained.

        `along` are other heartbeats, for the same write.
        """
        before = self._held[0] if self.is_current() else frozenset()
        claim = self._look()
        if along or claim != self._claimed or self.is_due():
            lease = _Lease(_SCHEMA, Process.this(), self._seconds, claim)
            beats = {**dict.fromkeys(self._lapsed), self._key: msgspec.json.encode(lease).decode()}
            started = time.monotonic()
            # If the write fails, either claim may be in the store.
            self._claimed &= claim
            self._store.beat({**beats, **along})
            self._claimed, self._written = claim, started
            self._look()
        return self._held[0] - before

    def release(self, along: Mapping[str, str | None]) -> None:
        self._held = frozenset(), 0.0
        self._store.beat({self._key: None, **along})

    def _look(self) -> frozenset[int]:
        """Update what is held, and give what should be claimed."""
        peers, self._lapsed = {}, []
        for key, age, data in self._store.heartbeats(self._prefix):
            if key == self._key:
                continue
            try:
                lease = decode_record(data, _Lease, None)
            except CheckpointError:
                continue  # A later release's. Polling the same tables is safer than waiting for it.
            if age > lease.seconds + _FORGET_SECONDS or lease.process.is_gone():
                self._lapsed.append(key)
            # A clock that was set back gives a negative age, which must not prolong a lease.
            elif abs(age) <= lease.seconds:
                peers[key] = lease
        if self.replicas != len(peers) + 1:
            self.replicas = len(peers) + 1
            log.info("Replicas that share these tables: %d.", self.replicas)
        wanted = _share(self._key, frozenset(peers))
        taken = frozenset().union(*(lease.shards for lease in peers.values()))
        self._held = (self._claimed & wanted) - taken, self._written + self._seconds
        kept = self._claimed & wanted
        if self._claimed - wanted:
            kept |= self._claimed & self._busy()
        return (wanted - taken) | kept


@lru_cache(maxsize=8)
def _share(replica: str, peers: frozenset[str]) -> frozenset[int]:
    def owner(shard: int) -> str:
        return max([replica, *peers], key=lambda key: sha256(f"{key} {shard}".encode()).digest())

    return frozenset(shard for shard in range(_SHARDS) if owner(shard) == replica)


@cache
def _pid_space() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return ""
