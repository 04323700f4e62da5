"""The soak's disturbances that last: outages, and suspended waiters. `step` is called many times a second."""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from hilt.targets.lab.remote.agent import leases
from support.outages import plug_in
from support.simulator_checks import descendants

from .soak_witness import tickets

_OVERTAKEN_WITHIN_S = 15
_LOOK_AFTER_S = 8
"""The other workers may all be at boards that the suspended one did not wait for. Then the soak asks."""

_LEAD = 0.25
"""The share by which a run may be ahead of its next outage."""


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
    """As without its licence server. Yields whether a program and a health check have met that."""
    script, starts = simulator.read_text(), simulator.with_name("failed starts")
    starts.touch()
    simulator.write_text(f'#!/bin/sh\necho "$*" | grep -q -e -C && echo >> "{starts}"\nexit 1\n')
    for pid in named(descendants(run.process.pid), b"stand_ins.fvp"):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    yield lambda: starts.stat().st_size >= 2
    simulator.write_text(script)


class Outages:
    """Each begins at its share of a run that needs the device. The run is paused if it gets far ahead."""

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
                end, stack, was_met = self._going[run]
                if was_met and not was_met():
                    self._going[run] = time.monotonic() + self._away_s, stack, was_met
                elif time.monotonic() >= end:
                    self._going.pop(run)[1].close()
            elif plan and plan[0][0] <= run.progress() < 1:
                (_, name, outage), stack = plan.pop(0), ExitStack()
                self._going[run] = time.monotonic() + self._away_s, stack, stack.enter_context(outage())
                self.done.append(name)
            if plan and run.progress() > plan[0][0] + _LEAD:
                run.pause.touch()
            else:
                run.pause.unlink(missing_ok=True)

    def left(self):
        return [name for plan in self._plans.values() for _, name, _ in plan]

    def close(self):
        while self._going:
            self._going.popitem()[1][1].close()


class Suspensions:
    """Keeps the boards busy until a worker waits, and then stops that for at least `away_s`."""

    def __init__(self, run, boards, times, away_s):
        self._run, self._boards, self._times, self._away_s = run, boards, times, away_s
        self._folder, self._blocks, self._stopped = boards[0].folder.parent, [], None
        self.count = self.overtaken = 0

    def step(self):
        if self._stopped:
            _, files, since = self._stopped
            seconds, is_overtaken = time.monotonic() - since, not all(file.exists() for file in files)
            for names in self._ports() if seconds >= _LOOK_AFTER_S else ():
                leases.queue(names)
            if seconds >= self._away_s and (is_overtaken or seconds >= _OVERTAKEN_WITHIN_S):
                self.overtaken += is_overtaken
                self.close()
        elif self.count == self._times or not self.count / self._times < self._run.progress() < 0.95:
            self.close()
        elif not self._blocks:
            self._blocks = [leases.join(names, "the soak", False) for names in self._ports()]
        elif self._stop_a_waiter():
            self._unblock()

    def close(self):
        self._unblock()
        if self._stopped:
            with suppress(ProcessLookupError):
                os.kill(self._stopped[0], signal.SIGCONT)
            self._stopped = None

    def _ports(self):
        return [leases.names_of_port(str(board.uart.path)) for board in self._boards]

    def _unblock(self):
        while self._blocks:
            leases.leave(self._blocks.pop())

    def _stop_a_waiter(self):
        before = set(self._tickets())
        time.sleep(0.2)
        still = before & set(self._tickets())
        for pid in {pid for pid, _, _ in still} & descendants(self._run.process.pid):
            if files := [file for owner, file, is_waiting in still if owner == pid and is_waiting]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                self._stopped, self.count = (pid, files, time.monotonic()), self.count + 1
                time.sleep(0.2)  # for an agent to answer its last question
                return True
        return False

    def _tickets(self):
        for file in tickets(self._folder):
            with suppress(OSError, ValueError):
                if owner := re.search(r", process (\d+)", json.loads(file.read_text())["note"]):
                    yield int(owner[1]), file, file.with_name(f"waiting.{file.name}").exists()
