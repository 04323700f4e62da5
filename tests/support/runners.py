"""Lab files with a runner."""

import pytest

from hilt.harness import connect
from stand_ins.board import write_lab
from support.checkout import ROOT

ARMS = {
    "tflm": ("tflm-ethos-U55", "corstone-300"),
    "tflm-u65": ("tflm-ethos-U65", "corstone-300-u65-256"),
    "executorch": ("executorch-ethos-U55", "corstone-300"),
}


def arms_keys(name, **changes):
    """The entry of one of Arm's prebuilt runners on QEMU."""
    build, platform = ARMS[name]
    found = list((ROOT / "build" / "mlia").rglob(f"*-sse-300-*-{build}-*/mlek_inference_runner.axf"))
    if not found:
        pytest.skip("needs Arm's prebuilt runners, which ci/test installs")
    keys = {"platform": platform, "engine": "qemu", "firmware": str(found[0]), "runner": "mlek"}
    return keys | {"retries": 0, "timeout": 120} | changes


def lab_with(folder, keys):
    return write_lab(folder / "lab.toml", {"device": keys})


def connect_to(folder, keys):
    return connect("device", lab=lab_with(folder, keys))
