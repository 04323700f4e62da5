"""The README's failing example does what the README says."""

import re
import shlex

from hilt.harness.cli import main
from support.checkout import ROOT


def without_figures(text):
    return re.sub(r"-?\d+(\.\d+)?", "N", text)


def test_a_failing_model_leads_to_its_layer(pytester):
    section = (ROOT / "README.md").read_text().partition("## When a check fails")[2]
    command = re.search(r"`pytest (.*?)`", section)[1]
    source, message = re.findall(r"```\w*\n(.*?)```", section, re.DOTALL)[:2]
    advice = re.search(r"next: (activations=\{.*\})", message)[1]
    cured = source.replace("def test_net", "def test_cured").replace("16))\n", f"16), {advice})\n")
    pytester.makepyfile(test_net=f"{source}\n{cured}")

    result = pytester.runpytest_subprocess(*shlex.split(command), timeout=300)
    result.assert_outcomes(failed=1, passed=1)
    printed = result.stdout.str()
    assert [x for x in message.splitlines() if without_figures(x) not in without_figures(printed)] == []
    assert "Captured log" not in printed
    assert (pytester.path / "report/index.html").exists()
    assert not list(pytester.path.glob("report/**/*.zip"))
    assert main(re.search(r"replay: hilt (.*)", message)[1].split()) == 1
