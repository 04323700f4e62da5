"""The regression suite, run as a user would on every engine that has the firmware.

A UART is slow, so by default only a slice runs. With HILT_WHOLE_REGRESSION=1 all of it does.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import pytest

from hilt.targets.ethosu.npu import Npu
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import U55, BoardStandIn, write_lab
from stand_ins.other_board import OtherBoard
from stand_ins.ser2net import ser2net
from support.checkout import ROOT
from support.ports import keys_of, ported
from support.runners import arms_keys

SLICE = ["tests/regression/test_zoo.py", "-k", "resnet8 or concat or softmax or outputs or pad_"]
WHOLE = ["tests/regression"]
U85 = Npu("u85", 1024)


def qemu(folder, stack):
    return {"platform": "corstone-300", "engine": "qemu"}


def fvp(family, version, link, folder, stack):
    executable = fvp_stand_in.install_package(folder, version).executable(family)
    platform = "corstone-320" if family == "u85" else "corstone-300"
    return {"platform": platform, "engine": "fvp", "executable": str(executable), "link": link}


def board(npu, folder, stack):
    return stack.enter_context(BoardStandIn(folder / "board", npu, flashed=False)).keys()


def board_behind_ser2net(folder, stack):
    stand_in = stack.enter_context(BoardStandIn(folder / "board"))
    serial, mcc = stack.enter_context(ser2net(folder, "rfc2217", stand_in.uart.path, stand_in.mcc.path))
    return stand_in.keys(serial=serial, mcc=mcc)


def other_board(folder, stack):
    return keys_of(stack.enter_context(OtherBoard(folder)), ported(folder / "monitor"))


SET_UPS = {
    "qemu": qemu,
    "fvp-300-11.27": partial(fvp, "u55", "11.27", "semihosting"),
    "fvp-300-11.32-uart": partial(fvp, "u55", "11.32", "uart"),
    "fvp-320-11.27-uart": partial(fvp, "u85", "11.27", "uart"),
    "fvp-320-11.27": partial(fvp, "u85", "11.27", "semihosting"),
    "fvp-320-11.32": partial(fvp, "u85", "11.32", "semihosting"),
    "fvp-320-11.32-uart": partial(fvp, "u85", "11.32", "uart"),
    "mps3": partial(board, U55),
    "mps4": partial(board, U85),
    "ser2net": board_behind_ser2net,
    "other-board": other_board,
    "arms-runner": lambda folder, stack: arms_keys("tflm"),
}


@pytest.mark.parametrize("name", SET_UPS)
def test_regression_suite(name, tmp_path):
    with ExitStack() as stack:
        keys = SET_UPS[name](tmp_path, stack)
        target, lab = (
            f"{keys['platform']}:{keys['engine']}",
            write_lab(tmp_path / "lab.toml", {"device": keys}),
        )
        tests = WHOLE if os.environ.get("HILT_WHOLE_REGRESSION") else SLICE
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        command += [f"--target={target}", f"--hilt-lab={lab}", f"--basetemp={tmp_path / 'inner'}"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=3600, check=False)
    print(done.stdout[-6000:], done.stderr)
    assert done.returncode == 0
    assert f"\n{target} (" in done.stdout
    assert "at most 0 steps from the reference" in done.stdout
