"""Two pytest runs share three boards' stand-ins through kills, outages and suspended waiters."""

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from stand_ins import fvp as fvp_stand_in
from stand_ins.board import BoardStandIn, write_lab
from stand_ins.sshd import sshd
from support.simulator_checks import descendants, survivors

from .soak_outages import Outages, Suspensions, named
from .soak_witness import had_two_users, port_users, sessions, tickets

_PR_SET_CHILD_SUBREAPER = 36
_NOT_INHERITED = ("PYTEST_", "HILT_OUTAGE_TIMEOUT")

_CONFTEST = """
import json, os, time, pytest

def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.callspec.params["seed"])  # so that the targets take turns

def pytest_runtest_setup():
    while os.path.exists(os.environ["SOAK_PAUSE"]):
        time.sleep(0.05)

@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report, sched):
    sched.mark_test_pending(crashitem)
    report.outcome = "skipped"
    report.longrepr = ("", 0, "its worker was killed, so it runs again")

def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or report.failed):
        with open(os.environ["SOAK_VERDICTS"], "a") as file:
            print(json.dumps([report.nodeid, report.outcome]), file=file)
    if "PYTEST_XDIST_WORKER" not in os.environ and hasattr(report, "hilt_incidents"):
        with open(os.environ["SOAK_INCIDENTS"], "a") as file:
            for each in report.hilt_incidents:
                print(each["kind"], each["device"], file=file)
"""
_TESTS = """
import os, numpy as np, onnx.parser, pytest
from hilt.harness import Mismatch, Tolerance

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["" : 17]> g (float[3,5] x) => (float[3,5] y) { y = Tanh(x) }'
)
RANGE = [np.linspace(-2, 2, 15, dtype=np.float32).reshape(3, 5)]

@pytest.mark.parametrize("seed", range(*map(int, os.environ["SOAK_SEEDS"].split())))
def test_check(hilt, seed):
    x = np.random.default_rng(seed).uniform(-2, 2, (3, 5)).astype(np.float32)
    if seed % 10 == 3:
        with pytest.raises(Mismatch, match="SQNR"):
            hilt.check(MODEL, x, calibration=RANGE, tolerance=Tolerance(min_sqnr_db=120))
    else:
        np.testing.assert_allclose(hilt.check(MODEL, x, calibration=RANGE).outputs[0], np.tanh(x), atol=0.02)
"""


class _Run:
    def __init__(self, stack, folder, name, seeds, targets, options, environment):
        self.name, self.expected = name, len(seeds) * len(targets)
        self._verdicts, self.log = folder / f"{name}.jsonl", folder / f"{name}.log"
        self._verdicts.touch()
        self._read_bytes = self._count = 0
        own = {"SOAK_VERDICTS": str(self._verdicts), "SOAK_SEEDS": f"{seeds.start} {seeds.stop}"}
        self.pause = folder / f"{name}.pause"
        """While this file exists, no test starts."""

        own["SOAK_PAUSE"] = str(self.pause)
        arguments = [f"--target={','.join(targets)}", f"--basetemp={folder / name}", *options]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments],
            cwd=folder / "suite",
            env=environment | own,
            stdout=stack.enter_context(self.log.open("w")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(self.process.wait, 30)
        stack.callback(self.process.kill)

    def verdicts(self):
        return [json.loads(line) for line in self._verdicts.read_text().split("\n")[:-1]]

    def progress(self):
        """From 0 to 1."""
        with self._verdicts.open("rb") as file:
            file.seek(self._read_bytes)
            self._read_bytes += len(data := file.read())
        self._count += data.count(b"\n")
        return self._count / self.expected

    def problems(self):
        verdicts = self.verdicts()
        if wrong := [test for test, outcome in verdicts if outcome != "passed"]:
            yield f"{self.name}: wrong verdicts for {wrong[:10]}"
        if not len(verdicts) == len(dict(verdicts)) == self.expected:
            yield f"{self.name}: {len(verdicts)} verdicts on {len(dict(verdicts))} of {self.expected} checks"
        if self.process.poll() != 0:
            yield f"{self.name}: pytest's status is {self.process.poll()}:\n{self.log.read_text()[-6000:]}"


def _disturb(runs, boards, kills, others, deadline):
    """Kills at even steps of progress, only among this process's descendants. Returns what, and how often."""
    main, second = runs
    victims = {
        "holders": (main, lambda: port_users(boards[0], descendants(main.process.pid))),
        "connections": (main, lambda: _busy_connections(boards[-1])),
        "simulators": (second, lambda: named(descendants(second.process.pid), b"stand_ins.fvp")),
    }
    done = Counter()
    while any(run.process.poll() is None for run in runs) and time.monotonic() < deadline:
        for kind, (run, find) in victims.items():
            if done[kind] < kills and run.progress() >= done[kind] / kills:
                for pid in list(find())[:1]:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                        done[kind] += 1
        for other in others:
            other.step()
        time.sleep(0.03)
    return {kind: done[kind] for kind in victims}


def _busy_connections(board):
    """The sshd process of the connection that is using this board."""
    ours = descendants(os.getpid())
    users = port_users(board, ours)
    return [pid for pid in named(ours, b"@notty") if users & descendants(pid)]


def soak(folder, checks, workers, kills, away_s):
    """What went wrong."""
    for name in ("suite", "tmp"):
        (folder / name).mkdir()
    (folder / "suite" / "conftest.py").write_text(_CONFTEST)
    (folder / "suite" / "test_soak.py").write_text(_TESTS)
    with ExitStack() as stack:
        server = stack.enter_context(sshd(folder / "sshd"))
        boards = [stack.enter_context(BoardStandIn(folder / name, name=name)) for name in "abc"]
        devices = {board.name: board.keys() for board in boards}
        devices["c"] |= {"ssh": server.alias, "python": sys.executable}
        fvp = fvp_stand_in.install(folder / "fvp").executable("u55")
        devices["sim"] = {"platform": "corstone-300", "engine": "fvp", "executable": str(fvp)}
        write_lab(
            folder / "suite" / "lab.toml", {name: keys | {"retries": 5} for name, keys in devices.items()}
        )
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        environment |= server.env | {"TMPDIR": str(folder / "tmp"), "OMP_NUM_THREADS": "1"}
        environment["SOAK_INCIDENTS"] = str(incidents := folder / "incidents.txt")
        incidents.touch()
        others, pool = descendants(os.getpid()), "corstone-300:board"
        parallel = [f"--numprocesses={workers}", f"--max-worker-restart={kills}"]
        beside, began = range(checks, checks + max(checks // 10, 4)), time.monotonic()
        main, second = runs = [
            _Run(stack, folder, "main", range(checks), [pool], parallel, environment),
            _Run(stack, folder, "second", beside, [pool, "c", "sim"], [], environment),
        ]
        outages = Outages(main, second, boards, server, fvp, away_s)
        suspensions = Suspensions(main, boards, kills, away_s)
        with closing(outages), closing(suspensions):
            killed = _disturb(
                runs, boards, kills, [outages, suspensions], began + 300 + 10 * away_s + 2 * checks
            )
        seen = Counter(incidents.read_text().splitlines())
        print("verdicts:", {run.name: len(run.verdicts()) for run in runs}, "\nkilled:", killed)
        print(f"away for {away_s:g} s:", ", ".join(outages.done))
        print(f"waiters suspended: {suspensions.count}, of them overtaken: {suspensions.overtaken}")
        print("sessions:", {board.name: len(sessions(board)) for board in boards})
        print("incidents:", dict(sorted(seen.items())))
        print(f"seconds: {time.monotonic() - began:.0f}")

        problems = [problem for run in runs for problem in run.problems()]
        problems += [f"no {kind} were killed" for kind, count in killed.items() if not count]
        problems += [f"{name} never went away" for name in outages.left()]
        problems += [f"{name} was never taken back" for name in ("c", "sim") if not seen[f"returned {name}"]]
        problems += [] if suspensions.overtaken else ["no suspended waiter was overtaken"]
        problems += [f"{board.name} had two users at once" for board in boards if had_two_users(board)]
        problems += [f"{board.name} was never used" for board in boards if not sessions(board)]
        for pid in survivors(descendants(os.getpid()) - others - {server.pid}, wait_s=10):
            with suppress(OSError):
                problems.append(f"process {pid} is left: {Path(f'/proc/{pid}/cmdline').read_bytes()[:200]}")
                os.kill(pid, signal.SIGKILL)
        return problems + [f"{file} is left" for file in (*tickets(folder), *(folder / "tmp").iterdir())]


def main():
    parser = argparse.ArgumentParser(prog="ci/soak", description=__doc__)
    parser.add_argument("--checks", type=int, default=5000, help="of the main run (default: 5000)")
    parser.add_argument("--workers", type=int, default=4, help="of the main run (default: 4)")
    parser.add_argument("--kills", type=int, default=8, help="of each kind, at most (default: 8)")
    parser.add_argument("--away", type=float, default=30, help="seconds of each outage (default: 30)")
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that orphans are still descendants
    with tempfile.TemporaryDirectory(prefix="hilt-soak-") as folder:
        problems = soak(Path(folder), arguments.checks, arguments.workers, arguments.kills, arguments.away)
    print(*problems or ["no overlap, no wrong or lost verdict, nothing left behind"], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
