"""The regression suite, run as a user would on every engine that has the firmware.

A UART is slow, so by default only a slice runs. With HILT_WHOLE_REGRESSION=1 all of it does.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import fvp_stand_in
from support.board_stand_in import BoardStandIn, write_lab
from support.checkout import ROOT
from support.ser2net import ser2net

SLICE = ["tests/regression/test_zoo.py", "-k", "resnet8 or concat or softmax or outputs or pad_"]
WHOLE = ["tests/regression"]


def qemu(folder, stack):
    return "corstone-300:qemu", {"sim": {"platform": "corstone-300", "engine": "qemu"}}


def fvp(folder, stack):
    executable = fvp_stand_in.install(folder / "bin").executable("u55")
    return "corstone-300:fvp", {
        "sim": {"platform": "corstone-300", "engine": "fvp", "executable": str(executable)}
    }


def board(folder, stack):
    stand_in = stack.enter_context(BoardStandIn(folder / "board", flashed=False))
    return "corstone-300:board", {"mps3": stand_in.keys()}


def board_behind_ser2net(folder, stack):
    stand_in = stack.enter_context(BoardStandIn(folder / "board"))
    serial, mcc = stack.enter_context(ser2net(folder, "rfc2217", stand_in.uart.path, stand_in.mcc.path))
    return "corstone-300:board", {"mps3": stand_in.keys(serial=serial, mcc=mcc)}


@pytest.mark.parametrize("set_up", [qemu, fvp, board, board_behind_ser2net])
def test_regression_suite(set_up, tmp_path):
    with ExitStack() as stack:
        target, devices = set_up(tmp_path, stack)
        lab = write_lab(tmp_path / "lab.toml", devices)
        tests = WHOLE if os.environ.get("HILT_WHOLE_REGRESSION") else SLICE
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        command += [f"--target={target}", f"--hilt-lab={lab}", f"--basetemp={tmp_path / 'inner'}"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=3600, check=False)
    print(done.stdout[-6000:], done.stderr)
    assert done.returncode == 0
    assert f"\n{target} (" in done.stdout
    assert "at most 0 steps from the reference" in done.stdout
