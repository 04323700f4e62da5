"""Runs a small nightly with faults planted in it, and saves a picture of its report."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.browser import chromium, set_screen

SUITE = """
import struct
from dataclasses import replace

import pytest
from hilt.targets.ethosu import engine as ethosu_engine
from hilt.fixtures import zoo
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.payload import parse_payload
from support.small_models import determinant, sample

def check(hilt, name, gain=1):
    case = zoo.build(name)
    hilt.check(case.model, *(gain * each for each in case.inputs), calibration=case.calibration)

def with_wrong_add(compiled):
    '''An elementwise operation on 64 channels gets a zero point that is off by 6.'''
    payload, stream, last = bytearray(compiled.payload), parse_payload(compiled.payload).stream, {}
    for command in read_commands(stream, compiled.npu):
        last[command.name] = command
        if command.name == "NPU_OP_ELEMENTWISE" and last["NPU_SET_OFM_DEPTH_M1"].value == 63:
            at = payload.index(stream) + last["NPU_SET_OFM_ZERO_POINT"].offset + 2
            struct.pack_into("<h", payload, at, struct.unpack_from("<h", compiled.payload, at)[0] + 6)
    return replace(compiled, payload=bytes(payload))

@pytest.mark.parametrize("name", ["autoencoder", "ds_cnn", "resnet8"])
def test_network(hilt, name, monkeypatch):
    original = ethosu_engine.compile_segment
    if name == "resnet8":
        monkeypatch.setattr(ethosu_engine, "compile_segment", lambda *args: with_wrong_add(original(*args)))
    check(hilt, name)

@pytest.mark.parametrize("name", zoo.SINGLE_OPS[:6])
def test_operator(hilt, name):
    check(hilt, name)

def test_with_loud_input(hilt):
    check(hilt, "ds_cnn", gain=3)

def test_determinant(hilt):
    hilt.check(determinant(), sample(shape=(2, 3, 3)))

def test_warm_up(hilt):
    if hilt.engine.startswith("corstone"):
        raise DeviceError("the device did not answer")
    case = zoo.build("ds_cnn")
    hilt.run(case.model, *case.inputs)
"""


def main(picture):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = Path(scratch)
        (folder / "test_models.py").write_text(SUITE)
        options = ["--target=tosa-int,tosa-fp,corstone-300:model", "--hilt-report=report", "-q", "--tb=no"]
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, timeout=1200, check=False)
        set_screen(browser, 1440, 1030)
        browser.get((folder / "report/index.html").as_uri())
        if not browser.find_elements("css selector", ".blamed"):
            sys.exit("The first failure has no blamed layer, so no picture was saved.")
        browser.save_screenshot(picture)


if __name__ == "__main__":
    main(sys.argv[1])
