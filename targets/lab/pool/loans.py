"""Devices that another lab system lends for a run. The plugin loads this file: no heavy imports."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.targets.errors import DeviceError

if TYPE_CHECKING:
    from ..entries import SharedEntry

_KEEPER = Path(__file__).with_name("loan_keeper.py")
_LEAST_ACQUIRE_S, _RELEASE_S, _GRACE_S = 10.0, 60.0, 5.0

ask_controller: Callable[[SharedEntry, float], str] | None = None
"""In a pytest-xdist worker, whose controller borrows for the whole run. It takes a deadline in seconds."""

_loans: dict[Sequence[str], _Loan] = {}
"""This process's, by their `acquire`, so that a second user of a device shares the first one's."""

_changing = threading.Lock()


class Borrower:
    """A run, a target or a command. A device is released when the last that has borrowed it is closed."""

    def __init__(self) -> None:
        self._borrowed: dict[Sequence[str], _Loan] = {}

    def borrow(self, label: str, entry: SharedEntry) -> None:
        """Does nothing for a device without `acquire`."""
        if entry.acquire:
            try:
                with entry.redactor:
                    entry.note_acquired(self.answer_for(entry))
            except DeviceError as error:
                raise DeviceError(f"{label} cannot be borrowed: {error}") from None

    def answer_for(self, entry: SharedEntry) -> str:
        """The last line that `acquire` has printed."""
        key = tuple(entry.acquire or ())
        with _changing:
            if key not in _loans:
                _loans[key] = _Loan(entry)
            loan = self._borrowed[key] = _loans[key]
            loan.borrowers.add(self)
        try:
            return loan.answer()
        except DeviceError:
            self._give_back(key)  # so that the next attempt asks again
            raise

    def close(self) -> None:
        with ExitStack() as stack:
            for key in list(self._borrowed):
                stack.callback(self._give_back, key)

    def _give_back(self, key: Sequence[str]) -> None:
        with _changing:
            if (loan := self._borrowed.pop(key, None)) is None:
                return
            loan.borrowers.discard(self)
            if not loan.borrowers:
                del _loans[key]
                loan.end()


class _Loan:
    def __init__(self, entry: SharedEntry) -> None:
        self.borrowers: set[Borrower] = set()
        self._entry, self._listening = entry, threading.Lock()
        self._acquire_s = max(entry.lease_timeout, _LEAST_ACQUIRE_S)
        self._answer: str | DeviceError | None = None
        self._keeper = None if ask_controller else self._start()

    def answer(self) -> str:
        with self._listening:
            if self._answer is None:
                try:
                    self._answer = self._await_answer(self._acquire_s + 3 * _GRACE_S)
                except DeviceError as error:
                    self._answer = error
        if isinstance(self._answer, DeviceError):
            raise self._answer
        return self._answer

    def end(self) -> None:
        """Never raises a DeviceError. If this is interrupted, the keeper goes on by itself."""
        if not (keeper := self._keeper):
            return
        assert keeper.stdin is not None
        assert keeper.stdout is not None
        keeper.stdin.close()
        with keeper.stdout, suppress(DeviceError, subprocess.TimeoutExpired):
            self.answer()
            keeper.terminate()  # in case a fork of this process holds the pipe open
            try:
                self._outcome_of("release", _RELEASE_S + 3 * _GRACE_S)
            except DeviceError as error:
                # No log: pytest has stopped showing those by now.
                print(f"hilt: a device may still be borrowed: {error}", file=sys.stderr)
        with suppress(subprocess.TimeoutExpired):
            keeper.wait(_GRACE_S)

    def _start(self) -> subprocess.Popen[bytes]:
        from ..entries import ACQUIRED

        request = {
            "acquire": self._entry.acquire,
            "release": self._entry.release,
            "placeholder": ACQUIRED,
            "acquire_s": self._acquire_s,
            "release_s": _RELEASE_S,
            "grace_s": _GRACE_S,
            "parent": os.getpid(),
        }
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_KEEPER)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a signal to pytest's whole group must leave it its work
        )
        assert keeper.stdin is not None
        keeper.stdin.write(json.dumps(request).encode() + b"\n")
        return keeper

    def _await_answer(self, timeout_s: float) -> str:
        if self._keeper:
            return self._outcome_of("acquire", timeout_s)
        assert ask_controller is not None
        return ask_controller(self._entry, timeout_s + _GRACE_S)

    def _outcome_of(self, key: str, timeout_s: float) -> str:
        from ..remote.agent import processes, streams

        assert self._keeper is not None
        assert self._keeper.stdout is not None
        line = (
            self._keeper.stdout.readline()
            if streams.is_ready(self._keeper.stdout.fileno(), timeout_s)
            else b""
        )
        problem, answer, log = json.loads(line) if line.endswith(b"\n") else ("was cut off", "", "")
        if problem:
            command, redactor = getattr(self._entry, key), self._entry.redactor
            quoted = "".join(f"\n  {each}" for each in redactor.output_of(command, log).splitlines())
            program = redactor(processes.program_of(command))
            raise DeviceError(f"the lab file's `{key}`, {program}, {problem}{':' * bool(quoted)}{quoted}")
        return str(answer)
