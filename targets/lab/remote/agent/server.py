"""The agent's main loop. It ends, with all its children, when hilt hangs up or falls silent."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO

from . import calls, processes, wire

_POLL_S = 0.25
_sending = threading.Lock()


def take_streams() -> tuple[int, BinaryIO]:
    """Standard input and output, moved to where no library's prints and no child can disturb them."""
    requests, replies = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return requests, os.fdopen(replies, "wb")


def serve(setup: dict[str, Any]) -> None:
    requests, replies = take_streams()
    parent = os.getppid() if setup["is_local"] else None
    try:
        processes.start_janitor()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        _send(replies, setup["greeting"].encode() + wire.encode({"version": wire.VERSION}))
        threading.Thread(target=_beat, args=(replies, setup["beat_s"]), daemon=True).start()
        while True:
            request = wire.receive(lambda size: _read(requests, size, setup["silence_s"], parent))
            threading.Thread(target=_answer, args=(replies, request), daemon=True).start()
    finally:
        # Children first: locks go with this process, and the next holder must find the device unused.
        try:
            processes.end_all()
        finally:
            os._exit(0)


def _read(requests: int, size: int, silence_s: float, parent: int | None) -> bytes:
    """On hilt's own machine its process is watched instead of the clock, so that it may be suspended."""
    deadline = time.monotonic() + silence_s
    while not select.select([requests], [], [], _POLL_S)[0]:
        if os.getppid() != parent if parent else time.monotonic() > deadline:
            return b""
    return os.read(requests, size)


def _answer(replies: BinaryIO, request: dict[str, Any]) -> None:
    _send(replies, calls.answer(request))


def _beat(replies: BinaryIO, interval_s: float) -> None:
    while True:
        time.sleep(interval_s)
        _send(replies, wire.BEAT)


def _send(replies: BinaryIO, data: bytes) -> None:
    with _sending, suppress(OSError):
        replies.write(data)
        replies.flush()
