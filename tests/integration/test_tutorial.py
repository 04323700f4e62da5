"""The tutorial's own code, with the advice that hilt prints, on an export of its model."""

import os
import re
import subprocess
import sys

import onnx
import pytest

from support.checkout import ROOT
from support.graphs import normal, run, sqnr_db

# PyPI's torchvision is built for PyTorch with CUDA. timm uses none of its native operators.
WITHOUT_NATIVE_OPERATORS = "import sys; sys.modules['torchvision._meta_registrations'] = sys\n"


def without_figures(text):
    return re.sub(r"-?\d[\d,]*(\.\d+)? dB|-?\d[\d,]*(\.\d+)?|exact|\{.*\}", "N", text)


@pytest.mark.may_skip
def test_the_export_gives_the_model_that_the_rest_is_tested_on(tmp_path, test_data):
    if not (ROOT / "build/timm/hilt-installed").exists():
        pytest.skip("needs timm, which ci/test installs")
    export = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[0]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_NATIVE_OPERATORS + export],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/timm"), "HF_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    if done.returncode and "huggingface_hub.errors" in done.stderr:
        pytest.skip("the model hub does not give the weights")
    assert done.returncode == 0, done.stderr
    exports = (onnx.load(folder / "mobilenetv3_small.onnx") for folder in (tmp_path, test_data / "imagenet"))
    assert sqnr_db(*(run(each, [normal(1, 3, 160, 160)])[0] for each in exports)) > 80


def test_a_trained_model_goes_from_check_to_save(pytester, test_data):
    page = (ROOT / "docs/tutorial.md").read_text()
    _, first, message, second, last = re.findall(r"```\w*\n(.*?)```", page, re.DOTALL)
    for name in ("mobilenetv3_small.onnx", "calibration", "validation"):
        (pytester.path / name).symlink_to(test_data / "imagenet" / name)
    # Three workers share two cores here.
    command = [*re.search(r"`pytest (.*?)`", page)[1].split(), "--hilt-triage-seconds=300"]

    pytester.makepyfile(test_classifier=first)
    result = pytester.runpytest_subprocess(*command, timeout=600)
    result.assert_outcomes(failed=1)
    printed = result.stdout.str()
    shown = [line for line in message.splitlines() if not line.startswith("    ")]
    assert [line for line in shown if without_figures(line) not in without_figures(printed)] == []

    advice = re.search(r"next: activations=(\{.*\})", printed)[1]
    pytester.makepyfile(test_classifier=first + re.sub(r"ADVICE = .*", f"ADVICE = {advice}", second))
    pytester.runpytest_subprocess(*command, "-k", "release", timeout=600).assert_outcomes(passed=1)
    pytester.runpytest_subprocess(*f"{last.strip()}:model".split()[1:], timeout=300).assert_outcomes(passed=1)
