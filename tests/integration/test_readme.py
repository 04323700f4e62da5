"""The README's code and commands do what it says."""

import re
import shlex

from hilt.harness.cli import main
from support.checkout import ROOT

FIRST, COMMANDS, ONE_LINE, FAILING, MESSAGE = re.findall(
    r"```\w*\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
)


def without_figures(text):
    return re.sub(r"-?\d+(\.\d+)?", "N", text)


def test_the_first_model_passes_and_the_second_leads_to_its_layer_and_its_cure(pytester):
    advice = re.search(r"next: (activations=\{.*\})", MESSAGE)[1]
    cured = FAILING.replace("def test_norm", "def test_cured").replace("16))\n", f"16), {advice})\n")
    pytester.makepyfile(test_net="\n".join([FIRST, FAILING, cured]))

    result = pytester.runpytest_subprocess(*shlex.split(COMMANDS.splitlines()[1])[1:], timeout=300)
    result.assert_outcomes(failed=1, passed=2)
    printed = result.stdout.str()
    assert [x for x in MESSAGE.splitlines() if without_figures(x) not in without_figures(printed)] == []
    assert "Captured log" not in printed
    assert main(re.search(r"replay: hilt (.*)", MESSAGE)[1].split()) == 1


def test_the_file_that_ships_takes_one_line(pytester, test_data):
    for name, sample in (("kws.pte", "model.pte"), ("kws_quantized.pt2", "quantized.pt2")):
        (pytester.path / name).symlink_to(test_data / "shipped/pte-float-io" / sample)
    assert main(shlex.split(ONE_LINE)[1:]) == 0
