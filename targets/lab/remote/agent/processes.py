"""The agent's children. Each leads a process group, and none outlasts the agent."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

MAX_OUTPUT = 256 << 20
TAIL = 4096
_GRACE_S = 1.0

_running: set[subprocess.Popen[bytes]] = set()
_changing = threading.RLock()
_janitor: subprocess.Popen[bytes] | None = None


def start_janitor() -> None:
    global _janitor
    _janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def start(argv: list[str], env: dict[str, str] | None, **streams: Any) -> subprocess.Popen[bytes]:
    """`env` adds to the agent's own."""
    with _changing:
        process = subprocess.Popen(argv, env={**os.environ, **(env or {})}, start_new_session=True, **streams)
        _running.add(process)
        _tell_janitor(f"+{process.pid}\n")
    return process


def end(process: subprocess.Popen[bytes]) -> None:
    """With its group, and with the descendants that have left the group."""
    if process not in _running:
        return
    with suppress(OSError):  # The group is empty.
        process.poll()
        os.killpg(process.pid, 0)
        kill(process)
    with _changing:
        _running.discard(process)
        _tell_janitor(f"-{process.pid}\n")


def finish(process: subprocess.Popen[bytes], timeout_s: float) -> int | None:
    """Waits for it, and ends what is left. Its status, or None if the deadline passed."""
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        end(process)


def end_all() -> None:
    """The last thing that the agent does. The lock stays taken, so that nothing new starts."""
    _changing.acquire()
    for process in list(_running):
        end(process)
    if _janitor:
        _janitor.kill()
        _janitor.wait(_GRACE_S)


def run(
    argv: list[str], stdin: bytes, env: dict[str, str] | None, timeout_s: float, setting: str | None
) -> list[Any]:
    """Status, stdout and stderr. `setting` is the lab file's key that names the program."""
    # Files, not pipes: they never fill up, and nothing that the command leaves behind holds them open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        try:
            process = start(argv, env, stdin=given, stdout=out, stderr=err)
        except (OSError, ValueError) as error:
            raise RuntimeError(_cannot_start(argv, error, env, setting)) from error
        status = finish(process, timeout_s)
        if status is None:
            said = "".join(f"\n{text}" for text in (tail(out), tail(err)) if text)
            raise RuntimeError(
                f"`{program_of(argv)}` did not end within {timeout_s:g} s, and was killed{said}"
            )
        return [status, _whole(out, program_of(argv)), _whole(err, program_of(argv))]


def tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    text = os.pread(file.fileno(), TAIL, max(0, size - TAIL)).decode(errors="replace")
    return whole_words(text, size > TAIL).strip()


def whole_words(text: str, is_cut: bool) -> str:
    """Of the end of a log. Half of a secret would not be recognised as one."""
    return re.sub(r"^\S{0,256}", "", text) if is_cut else text


def program_of(argv: list[str]) -> str:
    """For messages. Arguments may hold a password, and a user may have put them all in one item."""
    return argv[0] if os.path.exists(argv[0]) else re.sub(r"(?s)([\s=]).+", r"\1...", argv[0])  # noqa: PTH110


def _whole(file: IO[bytes], program: str) -> bytes:
    if file.seek(0, os.SEEK_END) > MAX_OUTPUT:
        raise RuntimeError(f"`{program}` wrote more than the limit of {MAX_OUTPUT >> 20} MiB")
    file.seek(0)
    return file.read()


def _cannot_start(argv: list[str], error: Exception, env: dict[str, str] | None, setting: str | None) -> str:
    where = f" in the lab file's `{setting}`" if setting else ""
    program = program_of(argv)
    if isinstance(error, FileNotFoundError) and "/" not in argv[0]:
        path = {**os.environ, **(env or {})}.get("PATH", "")
        return (
            f"`{program}` is not on the PATH ({path}), which can be shorter than a login shell's. "
            f"Install it, or give its full path{where}."
        )
    return f"`{program}` cannot start ({getattr(error, 'strerror', error)}). Correct it{where}."


def _tell_janitor(line: str) -> None:
    if _janitor and _janitor.stdin:
        with suppress(OSError):
            _janitor.stdin.write(line.encode())


def kill(process: subprocess.Popen[bytes]) -> None:
    """Any process that leads a session, with its descendants. hilt calls this on its own machine too."""
    family = _family(process.pid)
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)  # First, so that a debugger lets go of its probe.
            process.wait(_GRACE_S)
    finally:
        family = [pid for pid in {*family, *_family(process.pid)} if _ancestry(pid)]
        for victim in (-process.pid, *family):
            with suppress(OSError):
                os.kill(victim, signal.SIGKILL)
    # A killed process holds its device until it has been scheduled once more.
    deadline = time.monotonic() + _GRACE_S
    while (process.poll() is None or any(map(_ancestry, family))) and time.monotonic() < deadline:
        time.sleep(0.005)
    process.poll()


def _family(leader: int) -> list[int]:
    """The members of that session, and their descendants. Empty where there is no /proc."""
    found: list[int] = []
    children: dict[int, list[int]] = {}
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        parent, session = _ancestry(pid) or (0, 0)
        (found if session == leader else children.setdefault(parent, [])).append(pid)
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def _ancestry(pid: int) -> tuple[int, int] | None:
    """The parent and session of a living process."""
    with suppress(OSError, ValueError):
        state, parent, _, session = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:4]
        if state not in b"ZX":
            return int(parent), int(session)
    return None
