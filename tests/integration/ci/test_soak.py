"""The short form of ci/soak."""

import os
import subprocess
import sys
from types import SimpleNamespace

from campaigns.soak_witness import had_two_users
from hilt.targets.monitor.frames import REQUEST_MARK, Frame, encode
from support.checkout import ROOT


def test_the_witness_tells_turns_from_overlap():
    def board(*runs):
        heard = b"\r".join(encode(Frame(1, 1, run, b""), REQUEST_MARK) for run in runs)
        return SimpleNamespace(uart=SimpleNamespace(received=heard))

    assert not had_two_users(board(7, 7, 9, 9))
    assert had_two_users(board(7, 9, 7))


def test_kills_and_outages_cost_no_verdict_and_leave_nothing():
    command = [sys.executable, "-m", "campaigns.soak", "--checks=60", "--workers=2", "--kills=1", "--away=2"]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}/ci:{ROOT}/tests"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "verdicts: {'main': 60, 'second': 18}" in result.stdout
