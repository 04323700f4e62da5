"""The regression suite on gpu:vulkan, with lavapipe behind a real OpenSSH server.

Every program's shaders are compiled, so by default only a slice runs. With HILT_WHOLE_REGRESSION=1 all does.
"""

import os
import subprocess
import sys

import pytest

from stand_ins.board import write_lab
from stand_ins.sshd import sshd
from support.checkout import ROOT

pytest.importorskip("model_converter", reason="needs the vulkan extra")

SLICE = ["tests/regression/test_zoo.py", "-k", "conv_relu or outputs_of_one_shape or used_backwards"]
WHOLE = ["tests/regression"]


@pytest.mark.parametrize("profile", ["int", "fp"])
def test_regression_suite(profile, tmp_path):
    with sshd(tmp_path / "sshd") as server:
        keys = {"platform": "gpu", "engine": "vulkan", "profile": profile, "device": "llvmpipe"}
        lab = write_lab(
            tmp_path / "lab.toml", {"host": keys | {"ssh": server.alias, "python": sys.executable}}
        )
        tests = WHOLE if os.environ.get("HILT_WHOLE_REGRESSION") else SLICE
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        command += ["--target=gpu:vulkan", f"--hilt-lab={lab}", f"--basetemp={tmp_path / 'inner'}"]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | server.env, capture_output=True, text=True, timeout=3600
        )
    print(done.stdout[-6000:], done.stderr)
    assert done.returncode == 0
    assert "llvmpipe (software), Mesa" in done.stdout
    assert profile == "fp" or "at most 0 steps from the reference" in done.stdout
