"""Runs one measured process at a time, each in an empty folder."""

import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from .memory import Peaks

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

DEADLINE_S = 900
_SAMPLE_EVERY_S = 0.05
_LOG_TAIL_LINES = 80
_PR_SET_PDEATHSIG = 1
_NOT_INHERITED = ("HILT_NO_CACHE", "PYTEST_ADDOPTS", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH")


class Failed(Exception):
    """A measurement did not finish, or what it measured was wrong."""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="hilt-benchmark-") as name:
        yield Path(name)


def run(command, folder, variables=None, *, sample=True, deadline_s=DEADLINE_S):
    """The process's wall time and memory. hilt's cache is on, and in `folder`, unless `variables` differ."""
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment |= {"HILT_CACHE_DIR": folder / "cache", **(variables or {})}
    log, peaks, prctl = folder / "log", Peaks(), ctypes.CDLL(None).prctl
    start = time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    try:
        # Popen.wait with a timeout polls, which would round the time up.
        with os.fdopen(os.pidfd_open(process.pid)) as ending:
            while not (ended := select.select([ending], [], [], _SAMPLE_EVERY_S)[0]):
                if time.perf_counter() - start > deadline_s:
                    break
                if sample:
                    peaks.sample(process.pid)
        seconds = time.perf_counter() - start
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if process.returncode:
        fate = f"ended with status {process.returncode}" if ended else f"did not finish in {deadline_s:g} s"
        tail = log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        raise Failed("\n    ".join([f"`{' '.join(map(str, command))}` {fate}; its log ends:", *tail]))
    return {"seconds": [seconds], **vars(peaks)}


def call(python, function, *arguments, variables=None):
    """What "module.function" of this package returns in a fresh process, over the figures of `run`."""
    search_path = {"PYTHONPATH": os.pathsep.join([str(HERE.parent), str(ROOT / "tests")])}
    command = [python, "-P", "-m", f"{__package__}.child", function, json.dumps(arguments), "result.json"]
    with scratch() as folder:
        figures = run(command, folder, search_path | (variables or {}))
        return figures | json.loads((folder / "result.json").read_text())


def run_pytest(python, suite, *options, variables=None, sample=False):
    with scratch() as folder:
        shutil.copy(HERE / "suites" / f"{suite}.py", folder / f"test_{suite}.py")
        (folder / "pytest.ini").touch()
        return run([python, "-P", "-m", "pytest", "-q", *options], folder, variables, sample=sample)
