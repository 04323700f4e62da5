"""A simulator's process: its output is kept, and neither it nor its children outlive hilt's."""

import os
import re
import signal
import subprocess
import sys
import threading
import tty
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .remote.agent.processes import whole_words

_SUPERVISOR = Path(__file__).with_name("process_supervisor.py")
_KEPT_BYTES = 64 * 1024
_QUOTED_LINES, _QUOTED_BYTES = 25, 4000
_STOP_WAIT_S = 12


class Log:
    """The latest output of a device's processes."""

    def __init__(self, kept_bytes: int = _KEPT_BYTES) -> None:
        self._kept_bytes = kept_bytes
        self._lock = threading.Lock()
        self._untaken = b""
        self._dropped = 0

    def add(self, data: bytes) -> None:
        with self._lock:
            self._dropped += max(0, len(self._untaken) + len(data) - self._kept_bytes)
            self._untaken = (self._untaken + data)[-self._kept_bytes :]

    def take(self) -> str:
        with self._lock:
            note = f"[{self._dropped} earlier bytes were dropped]\n" if self._dropped else ""
            text = note + whole_words(self._untaken.decode(errors="replace"), bool(self._dropped))
            self._untaken, self._dropped = b"", 0
        return text


class Process:
    def __init__(
        self,
        command: Sequence[str],
        log: Log,
        *,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
        stdin: int | None = None,
        own_folder: Path | None = None,
        cwd: Path | None = None,
    ) -> None:
        """`own_folder` is removed when the process has ended, even if hilt's was killed."""
        self._log = log
        self._first = self._last = b""
        self._output_ended = False
        self._printed = threading.Condition()
        settings = [str(subprocess.DEVNULL if stdin is None else stdin), str(own_folder or "")]
        # A terminal, since on a pipe the C library would hold an FVP's lines back.
        self._output, terminal = os.openpty()
        try:
            tty.setraw(terminal)
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_SUPERVISOR), *settings, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=terminal,
                stderr=terminal,
                env={**(os.environ if environment is None else environment), "NO_COLOR": "1"},
                cwd=cwd,
                pass_fds=[*descriptors] if stdin is None else [*descriptors, stdin],
                start_new_session=True,  # a signal to pytest's whole group must leave the supervisor its work
            )
        except BaseException:
            os.close(self._output)
            raise
        finally:
            os.close(terminal)
        self._reader = threading.Thread(target=self._read, name="hilt simulator log", daemon=True)
        self._reader.start()

    def wait_for_start_up_line(self, pattern: bytes, timeout_s: float) -> re.Match[bytes] | None:
        """None if the deadline passes or the process ends first."""
        with self._printed:
            self._printed.wait_for(lambda: self._output_ended or re.search(pattern, self._first), timeout_s)
            return re.search(pattern, self._first)

    def ending(self, wait_s: float = 0) -> str | None:
        """How it ended, as a predicate for a sentence. None if it still runs after `wait_s`."""
        try:
            status = self._supervisor.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        self._reader.join(1)
        return f"exited with status {status}" if status >= 0 else f"crashed ({signal.strsignal(-status)})"

    @property
    def has_failed(self) -> bool:
        return bool(self._supervisor.returncode)

    def last_lines(self) -> list[str]:
        lines = whole_words(
            self._last.decode(errors="replace"), len(self._last) == _QUOTED_BYTES
        ).splitlines()
        return [line for line in lines if line.strip()][-_QUOTED_LINES:]

    def send_signal(self, number: int) -> None:
        assert self._supervisor.stdin is not None
        with suppress(BrokenPipeError, ValueError):  # it has ended, or was stopped
            self._supervisor.stdin.write(bytes([number]))

    def stop(self) -> None:
        assert self._supervisor.stdin is not None
        self._supervisor.stdin.close()
        self._supervisor.terminate()  # in case a fork of this process holds the pipe open
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(_STOP_WAIT_S)
        self._supervisor.kill()
        self._reader.join(1)

    def _read(self) -> None:
        with os.fdopen(self._output, "rb", buffering=0) as output:
            while not self._output_ended:
                try:
                    data = output.read(_KEPT_BYTES)
                except OSError:  # which is how a terminal ends
                    data = b""
                self._log.add(data)
                with self._printed:
                    self._first += data[: _KEPT_BYTES - len(self._first)]
                    self._last = (self._last + data)[-_QUOTED_BYTES:]
                    self._output_ended = not data
                    self._printed.notify_all()
