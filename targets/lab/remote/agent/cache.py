"""Files by content, shared by all of a user's agents. A file in use has a shared lock, and is not evicted."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import tempfile
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from .start import private_folder

IN_USE = 64
"""How many of a connection's latest files count as in use."""

_DEFAULT_MIB = 4096
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?|partial-\w{8}")
_held: OrderedDict[str, int] = OrderedDict()
_changing = threading.Lock()


def find(name: str) -> str | None:
    """`name` is the SHA-256 of the content, and any suffix."""
    path = _folder() / name
    with _changing:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return None
        # Evicted since it was opened, or damaged since it was stored.
        if not _lock(descriptor, fcntl.LOCK_SH) or not _is_at(descriptor, path) or not _is_whole(path):
            os.close(descriptor)
            return None
        os.utime(path)
        _hold(name, descriptor)
    return str(path)


def store(data: bytes, suffix: str = "") -> str:
    name, limit = hashlib.sha256(data).hexdigest() + suffix, _limit()
    if len(data) > limit:
        raise RuntimeError(
            f"a file of {len(data):,} bytes is larger than the agent's cache. Raise HILT_CACHE_MIB there."
        )
    path = _folder() / name
    with _changing:
        _evict(limit - len(data))
        while not _write(path, data):
            if path.exists() and _is_whole(path):
                break
            path.unlink(missing_ok=True)
    return find(name) or store(data, suffix)


def _write(path: Path, data: bytes) -> bool:
    """False if another agent came first. Linking, unlike renaming, leaves that agent's lock in force."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            file.write(data)
            file.flush()
            os.link(partial, path)
            _hold(path.name, os.dup(descriptor))
    except (FileExistsError, FileNotFoundError):
        return False
    finally:
        Path(partial).unlink(missing_ok=True)
    return True


def _evict(room: int) -> None:
    """Oldest first, and always what a killed writer left."""
    files = []
    for path in (path for path in _folder().iterdir() if _OWN_NAME.fullmatch(path.name)):
        with suppress(OSError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if total > room or path.name.startswith("partial-"):
            with suppress(OSError), path.open("r+b") as file:
                if _lock(file.fileno(), fcntl.LOCK_EX) and _is_at(file.fileno(), path):
                    path.unlink()
                    total -= size


def _hold(name: str, descriptor: int) -> None:
    if name in _held:
        os.close(_held.pop(name))
    _held[name] = descriptor
    if len(_held) > IN_USE:
        os.close(_held.popitem(last=False)[1])


def _is_whole(path: Path) -> bool:
    if path.name in _held and _is_at(_held[path.name], path):
        return True
    return hashlib.sha256(path.read_bytes()).hexdigest() == path.name.partition(".")[0]


def _lock(descriptor: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _limit() -> int:
    text = os.environ.get("HILT_CACHE_MIB", "").strip() or str(_DEFAULT_MIB)
    if not text.isdecimal():
        raise RuntimeError(f"HILT_CACHE_MIB is {text!r}. Set it to a whole number of MiB.")
    return int(text) << 20


def _folder() -> Path:
    folder = private_folder() / "files"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
