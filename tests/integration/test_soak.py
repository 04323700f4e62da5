"""The short form of ci/soak."""

import os
import subprocess
import sys
from pathlib import Path


def test_kills_cost_no_verdict_and_leave_nothing():
    command = [sys.executable, "-m", "support.soak", "--checks=24", "--workers=2", "--kills=1"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "verdicts: {'main': 24, 'second': 9}" in result.stdout
