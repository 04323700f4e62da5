"""The tutorial's own code, with the advice that hilt prints, on an export of its model."""

import re

from support.checkout import ROOT


def without_figures(text):
    return re.sub(r"-?\d[\d,]*(\.\d+)? dB|-?\d[\d,]*(\.\d+)?|exact|\{.*\}", "N", text)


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
