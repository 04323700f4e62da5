"""A folder of checksummed files, bounded in size, that processes share without locks.

A trim lists the whole folder, so one happens only when an eighth of the limit has been written since the
last, and leaves that much room. Writers count for it by appending a byte per block to one tally file.
"""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..atomic import PARTIAL_NAME
from ..errors import ConfigError
from .settings import cache_folder, size_limit

_VERSION = b"hilt result 1\n"
_CHECKSUM_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.hilt")
_TALLY_NAME = ".hilt-tally"
_OWN_NAME = re.compile("|".join([_ENTRY_NAME.pattern, PARTIAL_NAME.pattern, re.escape(_TALLY_NAME)]))
_PRIVATE_FOLDER, _PRIVATE_FILE, _OTHERS = 0o700, 0o600, 0o077
_BLOCK = 4096
_TRIMS_PER_LIMIT = 8
_ABANDONED_AFTER_S = 3600


@dataclass(frozen=True)
class Store:
    """Keys are SHA-256 digests in hexadecimal. A disk that fails makes a miss, never an error."""

    folder: Path
    limit: int

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size > self.limit or file.read(len(_VERSION)) != _VERSION:
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read(size)
        except OSError:
            return None
        if checksum != _checksum(key, [content]):
            return None
        with suppress(OSError):  # a read-only cache still serves
            os.utime(path)
        return content

    def put(self, key: str, parts: Sequence[bytes | memoryview]) -> None:
        """`get` returns the parts joined."""
        size = _on_disk(len(_VERSION) + _CHECKSUM_BYTES + sum(map(len, parts)))
        if size > self.limit // 2:
            return
        with suppress(OSError):
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
            self._write(key, [_VERSION, _checksum(key, parts), *parts])
            with (self.folder / _TALLY_NAME).open("ab", buffering=0) as tally:
                tally.write(bytes(size // _BLOCK))
                if tally.tell() * _BLOCK > self.limit // _TRIMS_PER_LIMIT:
                    tally.truncate(0)  # first, so that what others write meanwhile counts for the next
                    self._trim()

    def sizes(self) -> list[int]:
        """Of each entry, as the limit counts it."""
        return [_on_disk(status.st_size) for _, status in self._files(_ENTRY_NAME)]

    def make_private(self) -> None:
        """Close entries that others can read, and the folder too if it holds nothing but hilt's files."""
        with suppress(OSError):
            if not (mode := self.folder.stat().st_mode) & _OTHERS:
                return
            own = dict(self._files(_OWN_NAME))
            for name in (name for name, status in own.items() if status.st_mode & _OTHERS):
                with suppress(OSError):  # another user's, or just removed
                    (self.folder / name).chmod(_PRIVATE_FILE)
            if (
                own
                and not self.folder.is_symlink()
                and all(path.name in own for path in self.folder.iterdir())
            ):
                self.folder.chmod(mode & ~_OTHERS)

    def _write(self, key: str, parts: Sequence[bytes | memoryview]) -> None:
        """Private from its first byte, since the folder may be one that the user shares."""
        partial = self.folder / f".hilt-{uuid.uuid4().hex}.part"
        try:
            partial.touch(_PRIVATE_FILE, exist_ok=False)
            with partial.open("r+b") as file:
                file.writelines(parts)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    def _trim(self) -> None:
        for name, status in self._files(PARTIAL_NAME):
            if status.st_mtime < time.time() - _ABANDONED_AFTER_S:
                self._remove(name)
        entries = [(status.st_mtime_ns, status.st_size, name) for name, status in self._files(_ENTRY_NAME)]
        room = self.limit - self.limit // _TRIMS_PER_LIMIT
        for _, size, name in sorted(entries, reverse=True):
            room -= _on_disk(size)
            if room < 0:
                self._remove(name)

    def _files(self, names: re.Pattern[str]) -> Iterator[tuple[str, os.stat_result]]:
        with suppress(OSError), os.scandir(self.folder) as listing:
            for file in listing:
                with suppress(OSError):  # another process has just removed it
                    if names.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        yield file.name, file.stat()

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.hilt"


def open_store() -> Store | None:
    """None if there is no folder for it."""
    limit = size_limit()
    try:
        store = Store(cache_folder() / "results", limit)
    except ConfigError:
        return None
    store.make_private()
    return store


def _checksum(key: str, parts: Sequence[bytes | memoryview]) -> bytes:
    """Covers the key, so that a sound entry under another's name does not pass."""
    checksum = hashlib.sha256(key.encode())
    for part in parts:
        checksum.update(part)
    return checksum.digest()


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
