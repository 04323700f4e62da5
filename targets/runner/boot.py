"""One boot of a runner: what its simulator is asked for, and what comes of it."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..lab.process import Log, Process

END_OF_TRANSMISSION = "\x04"
START_S = 60.0
"""For the runner's first line."""

POLL_S = 0.005
_KEPT = 1 << 20
_LAST_WORDS_S = 0.3
# What the fault handlers of Arm's evaluation kit and core platform print. The kit's then spin.
_CPU_FAULT = re.compile(r"(Exception|Interrupt) caught by function|Hard fault")


@dataclass(frozen=True)
class Boot:
    first_words: str
    """A pattern for the runner's lines, as opposed to its simulator's."""

    loads: Mapping[int, bytes] = field(default_factory=dict)
    """By address, what lies in memory at the start."""

    dump: tuple[int, int] | None = None
    """The address and size of the memory that is read at the end."""

    arguments: Sequence[str] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    results: Sequence[str] = ()
    """For semihosting: the command line, the files in its folder, and those to read at the end."""


@dataclass(frozen=True)
class Outcome:
    console: str
    ending: str = ""
    """What went wrong, as the predicate of a sentence about the runner."""

    has_spoken: bool = True
    dump: bytes = b""
    results: Mapping[str, bytes] = field(default_factory=dict)


class Console:
    """All that a simulator prints, up to a mebibyte."""

    def __init__(self, boot: Boot, timeout_s: float) -> None:
        self.log = Log(_KEPT)
        self._first_words, self._timeout_s = re.compile(boot.first_words, re.MULTILINE), timeout_s

    def watch(self, simulator: Process, serve: Callable[[], None], *, stops_at_eot: bool) -> Outcome:
        """Until the runner is done, or overdue. `serve` is called meanwhile, and waits for `POLL_S`."""
        began, text, has_spoken, faulted = time.monotonic(), "", False, None
        start_s = min(START_S, self._timeout_s)
        while True:
            # In this order, so that nothing which was printed in time is missed.
            now, ended, new = time.monotonic(), simulator.ending(), self.log.take()
            recent, text = text[-200:] + new, (text + new)[-_KEPT:]
            has_spoken = has_spoken or bool(self._first_words.search(recent))
            faulted = faulted or (now if _CPU_FAULT.search(recent) else None)
            if faulted and (ended or now > faulted + _LAST_WORDS_S):
                ending = "met a CPU fault"
            elif ended or (stops_at_eot and END_OF_TRANSMISSION in new):
                ending = f"stopped, as its simulator {ended}" if simulator.has_failed else ""
            elif not has_spoken and now > began + start_s:
                ending = f"printed nothing in {start_s:g} s"
            elif now > began + self._timeout_s:
                ending = f"did not finish in {self._timeout_s:g} s"
            else:
                serve()
                continue
            return Outcome(text.replace("\r", ""), ending, has_spoken)
