"""A script that runs a device's `acquire`, and its `release` when hilt's process ends, however that ends.

Its first line of input has the commands, which may hold secrets. The input ends when the loan does. For each
command that it has run, it prints a line with what went wrong, its last line of output, and its log.
"""

import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

_POLL_S = 0.05
_TAIL = 4096


def _run(command: list[str], timeout_s: float, grace_s: float, is_over: Callable[[], bool]) -> list[str]:
    """After the run has ended it gets `grace_s`, so that a loan is seldom left half made."""
    # Files, since a daemon that the command leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
            )
        except (OSError, ValueError) as error:
            return [f"cannot start ({getattr(error, 'strerror', error)})", "", ""]
        deadline, last_chance = time.monotonic() + timeout_s, math.inf
        while process.poll() is None and (now := time.monotonic()) < min(deadline, last_chance):
            last_chance = min(last_chance, now + grace_s if is_over() else math.inf)
            time.sleep(_POLL_S)
        problem = f"did not end in {timeout_s:g} s" if process.returncode is None else ""
        for number in (signal.SIGTERM, signal.SIGKILL) if problem else ():
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(grace_s)
        problem = problem or f"ended with status {process.returncode}" * bool(process.returncode)
        return [problem, _tail(out).rpartition("\n")[2].strip(), f"{_tail(out)}\n{_tail(err)}".strip()]


def _tail(file: IO[bytes]) -> str:
    """In whole lines, since half of a secret would not be recognised as one."""
    start = max(0, file.seek(0, os.SEEK_END) - _TAIL)
    text = os.pread(file.fileno(), _TAIL, start).decode(errors="replace")
    return (text.partition("\n")[2] if start else text).strip()


def _say(outcome: list[str]) -> None:
    with suppress(OSError):  # nobody may be left to hear it
        os.write(1, json.dumps(outcome).encode() + b"\n")


def main() -> None:
    request, signalled = json.loads(sys.stdin.readline()), []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: signalled.append(True))

    def is_over() -> bool:
        """A fork of the parent holds the input open too, hence the look at the parent itself."""
        return bool(signalled or select.select([0], [], [], 0)[0] or os.getppid() != request["parent"])

    outcome = _run(request["acquire"], request["acquire_s"], request["grace_s"], is_over)
    _say(outcome)
    if outcome[0]:
        return  # The device may be another run's, and `release` would take it from that one.
    while not is_over():
        select.select([0], [], [], 10 * _POLL_S)
    release = [word.replace(request["placeholder"], outcome[1]) for word in request["release"]]
    _say(_run(release, request["release_s"], request["grace_s"], lambda: False))


if __name__ == "__main__":
    main()
