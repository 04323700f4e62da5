"""The soak's disturbances that last: outages, and suspended waiters. `step` is called many times a second."""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from support.fvp_stand_in_checks import descendants
from support.outages import plug_in
from support.soak_witness import tickets

_OVERTAKEN_WITHIN_S = 10


def named(pids, word):
    for pid in pids:
        with suppress(OSError):
            if word in Path(f"/proc/{pid}/cmdline").read_bytes():
                yield pid


@contextmanager
def _unplugged(*boards):
    for board in boards:
        board.switch_off()
    yield
    for board in boards:
        plug_in(board)


@contextmanager
def _crashed(server):
    server.crash()
    yield
    server.start()


@contextmanager
def _unable_to_start(simulator, run):
    """As without its licence server."""
    script = simulator.read_text()
    simulator.write_text("#!/bin/sh\nexit 1\n")
    for pid in named(descendants(run.process.pid), b"support.fvp_stand_in"):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    yield
    simulator.write_text(script)


class Outages:
    """Each begins at its share of a run that needs the device. One run's come in turn, and the two's overlap."""

    def __init__(self, main, second, boards, server, simulator, away_s):
        a, b, c = boards
        self._plans = {
            main: [
                (0.1, "a", partial(_unplugged, a)),
                (0.2, "b", partial(_unplugged, b)),
                (0.3, "all boards", partial(_unplugged, *boards)),
            ],
            second: [
                (0.25, "sim", partial(_unable_to_start, simulator, second)),
                (0.4, "c", partial(_unplugged, c)),
                (0.55, "the SSH server", partial(_crashed, server)),
            ],
        }
        self._away_s, self._going, self.done = away_s, {}, []

    def step(self):
        for run, plan in self._plans.items():
            if run in self._going:
                if time.monotonic() >= self._going[run][0]:
                    self._going.pop(run)[1].close()
            elif plan and plan[0][0] <= run.progress() < 1:
                _, name, outage = plan.pop(0)
                self._going[run] = time.monotonic() + self._away_s, ExitStack()
                self._going[run][1].enter_context(outage())
                self.done.append(name)

    def left(self):
        return [name for plan in self._plans.values() for _, name, _ in plan]

    def close(self):
        while self._going:
            self._going.popitem()[1][1].close()


class Suspensions:
    """Stops a worker that waits for a board, at even steps of progress, and for at least `away_s`."""

    def __init__(self, run, boards, times, away_s):
        self._run, self._folder, self._times, self._away_s = run, boards[0].folder.parent, times, away_s
        self._stopped = None
        self.count = self.overtaken = 0

    def step(self):
        if self._stopped:
            _, ticket, since = self._stopped
            seconds, is_overtaken = time.monotonic() - since, not ticket.exists()
            if seconds >= self._away_s and (is_overtaken or seconds >= _OVERTAKEN_WITHIN_S):
                self.overtaken += is_overtaken
                self.close()
        elif self.overtaken < self._times and self._run.progress() >= self.overtaken / self._times:
            self._stop_a_waiter()

    def close(self):
        if self._stopped:
            with suppress(ProcessLookupError):
                os.kill(self._stopped[0], signal.SIGCONT)
            self._stopped = None

    def _stop_a_waiter(self):
        for pid, ticket, is_waiting in self._tickets():
            if is_waiting and pid in descendants(self._run.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                self._stopped = pid, ticket, time.monotonic()
                time.sleep(0.05)
                own = {file: waits for owner, file, waits in self._tickets() if owner == pid}
                if ticket in own and all(own.values()):
                    self.count += 1
                else:  # it has just become a holder
                    self.close()
                return

    def _tickets(self):
        for file in tickets(self._folder):
            with suppress(OSError, ValueError):
                if owner := re.search(r", process (\d+)", json.loads(file.read_text())["note"]):
                    yield int(owner[1]), file, file.with_name(f"waiting.{file.name}").exists()
