"""The progress bar reaches the terminal past pytest's capture."""

import os
import subprocess
import sys
import termios

SCRIPT = """
import os, sys
from hilt.targets.monitor import progress
os.open(sys.argv[1], os.O_RDWR)  # A session's first terminal becomes its own.
progress._DELAY_S = 0
with progress.progress_bar("board: sending", 1000) as advance:
    advance(500)
"""


def test_the_bar_is_on_the_terminal_and_not_in_captured_output(monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    far, near = os.openpty()
    try:
        termios.tcsetwinsize(near, (24, 80))
        command = [sys.executable, "-P", "-c", SCRIPT, os.ttyname(near)]
        done = subprocess.run(command, capture_output=True, start_new_session=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        os.set_blocking(far, False)
        assert b"board: sending" in os.read(far, 4096)
    finally:
        os.close(far)
        os.close(near)
