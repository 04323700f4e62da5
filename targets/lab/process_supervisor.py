"""A script that runs a command, and kills it and all that it started once stdin closes or the command ends.

Stdin closes however hilt's process ends, SIGKILL included. The script exits as the command did. A byte on
stdin is the number of a signal for the command.

Its arguments are the command's stdin as `subprocess` takes it, a folder to remove at the end or "", and
the command.
"""

import ctypes
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_S = 0.5
_KILL_WAIT_S = 5


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _supervise(stdin: int, command: list[str]) -> int:
    parent = os.getppid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core files in the user's project
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, even those that left the process group
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(
            command,
            stdin=stdin,
            close_fds=False,
            process_group=0,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}")
        return 127
    try:
        # A fork of the parent holds stdin open too, hence the look at the parent itself.
        while child.poll() is None and os.getppid() == parent:
            ready = select.select([0, signals], [], [], _POLL_S)[0]
            if signals in ready and signal.SIGTERM in os.read(signals, 64):
                break
            if 0 in ready:
                if not (request := os.read(0, 1)):
                    break
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, request[0])
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.wait(_KILL_WAIT_S)
        _kill_orphans()
    return child.returncode


def _kill_orphans() -> None:
    deadline = time.monotonic() + _KILL_WAIT_S
    with suppress(ChildProcessError):  # none is left
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    parent = stat.read_bytes().rpartition(b")")[2].split()[1]
                    if int(parent) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            time.sleep(0.01)


if __name__ == "__main__":
    try:
        status = _supervise(int(sys.argv[1]), sys.argv[3:])
    finally:
        if sys.argv[2]:
            shutil.rmtree(sys.argv[2], ignore_errors=True)
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to undo
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
