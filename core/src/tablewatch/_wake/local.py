"""Wake-ups from the file system.

Watching a table's whole tree would take one of the system's few watches for each partition. So
only its folder is watched, with the folders in it that may hold a log, and with its parent, which
tells when it is made anew. A watch ends with its folder, so what changes there is scanned again.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeAlias

from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, PluginError, TablewatchError
from tablewatch._plugins.wake import WakeSource
from tablewatch._storage.address import local_path

try:
    import watchfiles
except ImportError:
    raise PluginError(
        "local wake-ups need watchfiles", install_advice("tablewatch[wake]")
    ) from None

_WAIT_SECONDS = 0.25
_MOST_SUBFOLDERS = 8
# watchfiles cannot add to a watcher. New folders get a second one, until there are this many.
_MOST_RECENT = 256
# At each wait, so many folders are checked for having been replaced in a way that gave no event.
_CHECKED = 10

_News: TypeAlias = "set[tuple[watchfiles.Change, str]] | BaseException"


class LocalSource(WakeSource):
    def __init__(self, wake: str) -> None:
        if wake.lower() != "local":
            raise ConfigError("local wake-ups take no address", 'Write wake = "local".')
        #: Folders that hold a name that is not UTF-8: any event about one ends its whole watcher.
        self._shunned: set[str] = set()
        self._forget()

    def _forget(self) -> None:
        self._given: frozenset[str] | None = None
        #: For each folder that matters, the paths that are watched for it.
        self._folders: dict[str, set[str]] = {}
        #: Each watched path's inode.
        self._inodes: dict[str, int] = {}
        self._recent: set[str] = set()
        self._watchers: list[_Watcher] = []
        self._news: SimpleQueue[_News] = SimpleQueue()
        self._to_check: deque[str] = deque()

    def listen(self, folders: frozenset[str]) -> Iterable[str]:
        try:
            return self._listen(folders)
        except RuntimeError:
            culprits = set(filter(_holds_bad_name, self._inodes.keys() - self._shunned))
            if not culprits:
                raise
        self._shunned |= culprits
        self.close()
        self._forget()
        return []

    def _listen(self, folders: frozenset[str]) -> list[str]:
        written, moved = self._take(0 if folders is not self._given else _WAIT_SECONDS)
        stale = {each for path in moved for each in self._owners(path)}
        for path in moved:
            for each in (path, *self._folders.get(path, ())):
                if each.startswith(path):
                    self._inodes.pop(each, None)
        if folders is not self._given:
            wanted = {local_path(url) for url in folders if url.startswith("file:")}
            self._folders = {path: self._folders[path] for path in wanted & self._folders.keys()}
            stale = stale & wanted | wanted - self._folders.keys()
            self._given = folders
        if not self._to_check:
            self._to_check.extend(self._folders)
        for _ in range(min(_CHECKED, len(self._to_check))):
            if (folder := self._to_check.popleft()) in self._folders:
                paths = self._folders[folder] | {folder}
                if any(_inode(path) != self._inodes.get(path) for path in paths):
                    stale.add(folder)
        # Whatever happened in a folder before its watch began is news too.
        moved |= self._watch(stale)
        return [Path(path).as_uri() for path in written] + [
            f"{Path(path).as_uri()}/" for path in moved
        ]

    def close(self) -> None:
        while self._watchers:
            self._watchers.pop().stop()

    def _take(self, seconds: float) -> tuple[set[str], set[str]]:
        """The files that were written, and the folders that came or went."""
        written, moved = set(), set()
        with suppress(Empty):
            news = self._news.get(timeout=seconds)
            while not isinstance(news, BaseException):
                for change, path in news:
                    if path in self._inodes or path in self._folders or os.path.isdir(path):
                        if change != watchfiles.Change.modified:
                            moved.add(path)
                    elif change != watchfiles.Change.deleted and self._owners(path):
                        written.add(path)
                news = self._news.get_nowait()
            raise news
        return written, moved

    def _owners(self, path: str) -> list[str]:
        """The folders that matter of which a path is one, or lies within the watched depth."""
        above = accumulate(range(3), lambda each, _: os.path.dirname(each), initial=path)
        return [each for each in above if each in self._folders]

    def _watch(self, folders: set[str]) -> set[str]:
        """Scan the folders and watch what is new in them. Give those that were unwatched."""
        new: dict[str, int] = {}
        changed = set()
        for folder in folders:
            found = {path: inode for path in _paths_of(folder) if (inode := _inode(path))}
            for path in self._folders.get(folder, set()) - found.keys():
                self._inodes.pop(path, None)
            self._folders[folder] = set(found)
            if fresh := {path: at for path, at in found.items() if self._inodes.get(path) != at}:
                new |= fresh
                changed.add(folder)
        if not new:
            return changed
        self._inodes |= new
        self._recent |= new.keys()
        if len(self._recent) > _MOST_RECENT or not self._watchers:
            # The old watchers go first, since the system may not allow twice as many watches.
            self.close()
            self._recent = set()
            paths = set().union(*self._folders.values())
            self._inodes = {path: self._inodes[path] for path in paths & self._inodes.keys()}
            self._watchers = [_Watcher(paths - self._shunned, self._news)]
            return set(self._folders)
        self._watchers.append(_Watcher(self._recent - self._shunned, self._news))
        if len(self._watchers) > 2:
            self._watchers.pop(1).stop()
        return changed


def _paths_of(folder: str) -> list[str]:
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        names = [each.name for each in entries if "=" not in each.name and each.is_dir()]
    # Logs are named like _delta_log, .hoodie and metadata. A plugin's may be any other.
    names.sort(key=lambda name: (name[0] not in "_." and name != "metadata", name))
    inner = [name for name in names[:_MOST_SUBFOLDERS] if name != "data"]
    inner += [os.path.join(".hoodie", "timeline")] if ".hoodie" in inner else []
    paths = [os.path.dirname(folder), folder, *(os.path.join(folder, name) for name in inner)]
    return list(filter(_is_utf8, paths))


def _is_utf8(name: str) -> bool:
    """watchfiles takes no other names."""
    return name.encode(errors="ignore").decode() == name


def _holds_bad_name(folder: str) -> bool:
    with suppress(OSError):
        return not all(map(_is_utf8, os.listdir(folder)))
    return False


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


class _Watcher:
    """Watches from the moment that it is made."""

    def __init__(self, paths: Iterable[str], news: SimpleQueue[_News]) -> None:
        self._stop = threading.Event()
        while True:
            present = list(filter(os.path.isdir, paths))
            changes = watchfiles.watch(
                *present,
                watch_filter=None,
                debounce=50,
                step=25,
                stop_event=self._stop,
                rust_timeout=25,
                yield_on_timeout=True,
                recursive=False,
                force_polling=False,
                ignore_permission_denied=True,
            )
            try:
                news.put(next(changes))
                break
            except OSError as error:
                if not all(map(os.path.isdir, present)):
                    continue
                raise TablewatchError(
                    f"{len(present):,} folders cannot be watched ({str(error)[:200]})",
                    "On Linux, raise fs.inotify.max_user_watches and max_user_instances.",
                ) from None
        self._thread = threading.Thread(target=self._pass_on, args=(changes, news), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _pass_on(self, changes: Iterable[_News], news: SimpleQueue[_News]) -> None:
        try:
            for each in filter(None, changes):
                news.put(each)
        except BaseException as error:
            news.put(error)
