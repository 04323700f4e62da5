"""hilt_xfail and hilt_platforms."""

import pytest

from hilt.harness import Mismatch
from hilt.harness.target_patterns import matches, require_known
from hilt.harness.triage.known_failure import KnownFailure, stage_of
from hilt.passes.pipeline import passes
from hilt.targets.registry import TargetSpec, resolve
from support.graphs import INT, stages
from support.scripted_checks import LAB, outcomes, scripted_runner
from support.small_models import conv, sample

PRELUDE = """
import pytest
from hilt.harness import DeviceError, UnsupportedModel
from support.scripted_checks import check
known, platforms = pytest.mark.hilt_xfail, pytest.mark.hilt_platforms
def throw(error): raise error
"""


@pytest.fixture
def run(pytester, monkeypatch):
    return scripted_runner(pytester, monkeypatch)


def write_tests(pytester, cases):
    """Each case is a marker and a body."""
    tests = [f"@{mark}\ndef test_{n}(hilt): {body}" for n, (mark, body, *_) in enumerate(cases)]
    pytester.makepyfile("\n".join([PRELUDE, *tests]))


def verdict(report):
    return (
        f"xfailed {report.wasxfail}" if hasattr(report, "wasxfail") else f"{report.outcome} {report.longrepr}"
    )


def assert_verdicts(result, cases):
    for report, (*case, expected) in zip(outcomes(result).values(), cases, strict=True):
        outcome, _, text = expected.partition(" ")
        assert verdict(report).startswith(outcome), case
        assert text in verdict(report), case


def test_known_failure_is_strict_about_the_stage(pytester, run):
    bad_pass = "check(hilt, stage='decompose')"
    table = [
        ("compiler", "check(hilt, stage='compiler')", "xfailed why [compiler]"),
        ("compiler", "check(hilt, stage='device')", "failed failed at the stage 'device'"),
        ("compiler", "check(hilt, stage='lowering')", "failed expects 'compiler' (why)"),
        ("compiler", "check(hilt, stage='compiler-or-device')", "xfailed unconfirmed"),
        ("compiler-or-device", "check(hilt, stage='device')", "xfailed why [compiler-or-device]"),
        ("lowering", bad_pass, "xfailed why [lowering]"),
        ("pass", bad_pass, "xfailed why [pass]"),
        ("Decompose", bad_pass, "xfailed why [decompose]"),
        ("decompose", "check(hilt, stage='lowering')", "xfailed unconfirmed"),
        ("fold_affine", bad_pass, "failed at the stage 'decompose'"),
        ("unsupported", "throw(UnsupportedModel('t', []))", "xfailed why"),
        ("lowering", "throw(UnsupportedModel('t', []))", "failed at the stage 'unsupported'"),
        ("device", "throw(DeviceError('unplugged'))", "failed failed with DeviceError"),
        ("device", "assert False", "failed failed with AssertionError"),
        ("device", "check(hilt)", "failed [XPASS(strict)] passed on tosa-int"),
        ("device", "pytest.skip('absent')", "skipped absent"),
    ]
    cases = [(f"known(stage='{stage}', reason='why')", *rest) for stage, *rest in table] + [
        ("known('gpu', stage='device', reason='why')", "check(hilt)", "passed"),
        (
            "known('gpu', stage='device', reason='why')",
            "check(hilt, stage='device')",
            "failed differs from the TOSA reference model",
        ),
    ]
    write_tests(pytester, cases)
    assert_verdicts(run(), cases)
    run("--runxfail", "-k", "test_0 or test_14").assert_outcomes(failed=1, passed=1)


def test_wrong_marker_is_an_error_on_every_target(pytester, run):
    wrong = {
        "platforms('corstone300')": "did you mean 'corstone-300'?",
        "platforms('corstone-300:fpv')": "did you mean 'corstone-300:fvp'?",
        "platforms('corstone-320:qemu')": "unknown target",
        "platforms('tosa-int:')": "unknown target",
        "platforms('lefft')": "did you mean 'left'?",
        "platforms('u55*')": "unknown target",
        "platforms()": "takes only targets",
        "platforms(['gpu'])": "a string of its own",
        "known('gpu', stage='quantisation', reason='r')": "did you mean 'quantization'?",
        "known('gpu', stage='device')": "needs a stage and a reason",
        "known('gpu', stage='device', reason=' ')": "needs a stage and a reason",
        "known('gpu', stage='device', reason='r', strict=False)": "no other keyword",
        "platforms('gpu')\n@known('gpus', stage='device', reason='r')": "did you mean 'gpu'?",
    }
    cases = [(mark, "pass", f"failed {cause}") for mark, cause in wrong.items()]
    write_tests(pytester, cases)
    pytester.makefile(".toml", lab=LAB)
    assert_verdicts(run(), cases)


def test_in_a_pool_the_device_that_ran_decides(pytester, run):
    mark = "known('right', stage='device', reason='why')"
    cases = [
        (mark, "check(hilt, stage='device', device='Right')", "xfailed"),
        (mark, "check(hilt, stage='device', device='left')", "failed differs from the TOSA reference model"),
        (mark, "check(hilt, device='left')", "passed"),
        (mark, "check(hilt, device='Right')", "failed XPASS"),
        ("platforms('right')", "pass", "skipped as a whole pool; use --target=Right"),
        ("platforms('right', 'left')", "pass", "passed"),
    ]
    write_tests(pytester, cases)
    pytester.makefile(".toml", lab=LAB)
    assert_verdicts(run("--target=corstone-300"), cases)


def test_markers_on_modules_classes_and_params(pytester, run, monkeypatch):
    opened, original = [], TargetSpec.open
    monkeypatch.setattr(TargetSpec, "open", lambda spec, *a: opened.append(spec.name) or original(spec, *a))
    pytester.makepyfile(
        PRELUDE
        + """
pytestmark = platforms("tosa-int", "gpu")

@known("tosa", stage="import", reason="class")
class TestIt:
    @pytest.mark.parametrize("stage", [
        "import", "device", pytest.param("emission", marks=known(stage="emission", reason="param")),
        pytest.param("narrowed", marks=platforms("gpu")),
    ])
    def test(self, hilt, stage): check(hilt, stage=stage)

def test_without_the_fixture(): pass
"""
    )
    result = run("--target=tosa-int,tosa-fp", "-rsx")
    result.assert_outcomes(xfailed=2, failed=1, skipped=5, passed=1)
    result.stdout.fnmatch_lines(["SKIPPED*applies to tosa-int, gpu, not to tosa-fp"])
    assert opened == ["tosa-int"] * 3


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("corstone-300", "ab"),
        (" Corstone-300-U55-128", "ab"),
        ("corstone-300:qemu", "b"),
        ("corstone-300*", "abc"),
        ("corstone", "abcd"),
        ("corstone:fvp", "d"),
        ("*-u55-*", "ab"),
        ("*:model", "ac"),
        ("tosa", "e"),
        ("gpu", "f"),
    ],
)
def test_patterns(pattern, expected):
    targets = ["corstone-300:model", "corstone-300-u55-128:qemu", "corstone-300-u65-512:model"]
    specs = zip("abcdef", map(resolve, [*targets, "corstone-320:fvp", "tosa-fp", "gpu:cuda"]), strict=True)
    require_known(pattern, list)
    assert "".join(letter for letter, spec in specs if matches(pattern, spec)) == expected


def test_unwritten_output_of_run_is_the_device_s_or_the_compiler_s():
    assert stage_of(Mismatch("not written")) == "compiler-or-device"


def test_marker_knows_every_pass():
    names = list(stages(conv(), [sample()], INT))
    assert names == [each.name for each in passes()]
    assert [name for name in names if not KnownFailure((), name, "why").covers(name)] == []
