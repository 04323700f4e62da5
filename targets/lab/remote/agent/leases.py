"""The queue for this machine's devices, shared by all its users.

A ticket is a numbered file that lists the names of one device. It counts for as long as its owner holds a
flock on it, and the device belongs to the lowest ticket that counts. Whoever finds a dead ticket removes it.

Until its owner claims the device, a ticket has a marker beside it, which the owner keeps touching. Claiming
removes the marker. Overtaking a waiter that has fallen asleep renames the marker over its ticket, which is
then dead. Only one of the two can succeed, and neither takes a lock that a suspended process would keep.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

FOLDER = "/tmp/hilt-leases"
"""Not TMPDIR, which differs from user to user."""

_VERSION = 1
_TICKET_NAME = re.compile(r"([0-9]+)\.[0-9a-f]{16}")
_MOST_BYTES = 1 << 16
_MOST_NOTE = 2000
_FOLDER_WAIT_S = 10.0
_MARKER = "waiting."
_ASLEEP_S = 5.0

_mine: dict[str, int] = {}
"""The descriptor of each ticket of this process."""


class _Ticket(NamedTuple):
    number: int
    file: str
    names: set[str]
    note: str
    age_s: float


def names_of_port(url: str) -> list[str]:
    """The given path counts too: while a board reboots, its link may lead nowhere or to another port."""
    if "://" not in url:
        path = Path(url).expanduser().absolute()
        return [f"port {path}", f"port {os.path.realpath(path)}"]
    host, _, port = url.partition("://")[2].partition("?")[0].lower().rpartition(":")
    names = [f"server {host}:{port}"]
    with suppress(OSError, UnicodeError):
        names.append(f"server {socket.gethostbyname(host)}:{port}")
    return names


def join(names: list[str], note: str, waits: bool = True) -> str:
    """A ticket at the end of the queue. `note` tells others whose it is."""
    content = json.dumps({"version": _VERSION, "names": names, "note": note[:_MOST_NOTE]}).encode()
    with _folder() as folder, _locked(folder):
        number = 1 + max((ticket.number for ticket in _living(folder, is_locked=True)), default=0)
        file = f"{number}.{secrets.token_hex(8)}"
        descriptor = _mine[file] = _create(folder, file)
        try:
            os.fchmod(descriptor, 0o644)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.write(descriptor, content) != len(content):
                raise OSError(f"the disk of {FOLDER} is full")
            if waits:
                with open(_create(folder, _MARKER + file), "wb") as marker:
                    os.fchmod(marker.fileno(), 0o644)
        except BaseException:
            leave(file)
            raise
    return file


def queue(names: list[str]) -> list[tuple[str, float]]:
    """The note and age of each ticket for a device, the holder's first."""
    with _folder() as folder:
        return [(ticket.note, ticket.age_s) for ticket in _line(folder, names)]


def claim(names: list[str], file: str) -> list[tuple[str, float]] | None:
    """As `queue`, of those ahead. With none, the device is this ticket's. None if it has lost its place."""
    with _folder() as folder, suppress(FileNotFoundError):
        os.utime(_MARKER + file, dir_fd=folder, follow_symlinks=False)
        line = _line(folder, names, file)
        files = [ticket.file for ticket in line]
        if file in files and holds(file):
            if file == files[0]:
                os.unlink(_MARKER + file, dir_fd=folder)
            return [(ticket.note, ticket.age_s) for ticket in line[: files.index(file)]]
    return None


def holds(file: str) -> bool:
    return file in _mine and os.fstat(_mine[file]).st_nlink > 0


def leave(file: str) -> None:
    if file in _mine:
        try:
            for name in (_MARKER + file, file):
                with suppress(OSError):
                    Path(FOLDER, name).unlink()
        finally:
            os.close(_mine.pop(file))


def _forget_after_fork() -> None:
    """Or a child that outlives a killed holder would keep its device."""
    while _mine:
        os.close(_mine.popitem()[1])


os.register_at_fork(after_in_child=_forget_after_fork)


@contextmanager
def _folder() -> Iterator[int]:
    """Anyone may write here, so no link is followed and no existing file is written to."""
    with suppress(FileExistsError):
        Path(FOLDER).mkdir()
    folder = os.open(FOLDER, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(folder)
        if status.st_uid == os.geteuid() and status.st_mode & 0o7777 != 0o777:
            os.fchmod(folder, 0o777)  # Not sticky: one user clears away another's dead tickets.
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _locked(folder: int) -> Iterator[None]:
    """Only while a ticket is numbered and made."""
    deadline = time.monotonic() + _FOLDER_WAIT_S
    while not _try_lock(folder, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"a stopped process keeps {FOLDER} locked; `lslocks` names it")
        time.sleep(0.001)
    try:
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)


def _create(folder: int, file: str) -> int:
    return os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _line(folder: int, names: list[str], own: str = "") -> list[_Ticket]:
    """A waiter that is asleep keeps its place until its turn comes."""
    line = [ticket for ticket in _living(folder) if ticket.names.intersection(names)]
    while line and line[0].file != own and _overtake(folder, line[0].file):
        del line[0]
    return line


def _overtake(folder: int, file: str) -> bool:
    """Whether it was a sleeping waiter's, and is gone. A step of the clock costs a waiter only its place."""
    try:
        touched = os.stat(_MARKER + file, dir_fd=folder, follow_symlinks=False).st_mtime
        if abs(time.time() - touched) < _ASLEEP_S:
            return False
        os.rename(_MARKER + file, file, src_dir_fd=folder, dst_dir_fd=folder)
    except (FileNotFoundError, PermissionError):
        return False
    with suppress(FileNotFoundError):
        os.unlink(file, dir_fd=folder)
    return True


def _living(folder: int, *, is_locked: bool = False) -> list[_Ticket]:
    """Without the folder's lock, an empty file may be a ticket in the making, behind all others."""
    tickets, markers = [], []
    for entry in list(os.scandir(folder)):
        # One that is unreadable belongs to a process that was killed while it made the file.
        with suppress(FileNotFoundError, PermissionError):
            if not entry.is_file(follow_symlinks=False):
                continue
            if name := _TICKET_NAME.fullmatch(entry.name):
                if is_locked or entry.stat(follow_symlinks=False).st_size:
                    tickets += _read(folder, int(name[1]), entry.name)
            elif entry.name.startswith(_MARKER) and _TICKET_NAME.fullmatch(entry.name[len(_MARKER) :]):
                markers.append(entry.name)
    for marker in markers:  # A marker is made after its ticket, so one without is left over.
        if not os.path.lexists(Path(FOLDER, marker[len(_MARKER) :])):
            with suppress(FileNotFoundError, PermissionError):
                os.unlink(marker, dir_fd=folder)
    return sorted(tickets, key=lambda ticket: ticket.number)


def _read(folder: int, number: int, file: str) -> list[_Ticket]:
    descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if _try_lock(descriptor, fcntl.LOCK_SH):
            os.unlink(file, dir_fd=folder)
            return []
        fields = json.loads(os.read(descriptor, _MOST_BYTES))
        note = "".join(each if each.isprintable() else " " for each in fields["note"])
        return [
            _Ticket(number, file, set(fields["names"]), note, time.time() - os.fstat(descriptor).st_mtime)
        ]
    except (ValueError, KeyError, TypeError):  # no ticket
        return []
    finally:
        os.close(descriptor)
