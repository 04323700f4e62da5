"""Reads and writes a terminal or a socket that does not block. hilt uses these for its own ports too."""

from __future__ import annotations

import errno
import os
import select
import time
from contextlib import suppress

_FD_SETSIZE = 1024


def is_ready(descriptor: int, wait_s: float, *, to_write: bool = False) -> bool:
    """Also true if the other end has gone."""
    wait_s = max(0, wait_s)
    # `select` refuses high descriptors, and macOS's `poll` refuses terminals.
    if descriptor < _FD_SETSIZE:
        readers, writers = ([], [descriptor]) if to_write else ([descriptor], [])
        return any(select.select(readers, writers, [], wait_s))
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT if to_write else select.POLLIN)
    return bool(poll.poll(1000 * wait_s))


def read(descriptor: int, size: int, wait_s: float) -> bytes:
    """What has come, or else the first that comes in time."""
    if not is_ready(descriptor, wait_s):
        return b""
    try:
        data = os.read(descriptor, size)
    except BlockingIOError:
        return b""
    if not data:
        raise OSError("the other end has gone")
    return data


def write(descriptor: int, data: bytes, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while data:
        if not is_ready(descriptor, deadline - time.monotonic(), to_write=True):
            raise OSError(errno.ETIMEDOUT, "the port takes no more bytes")
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]
