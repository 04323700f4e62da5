"""A deployment's layers on their way into the report."""

import pytest

from hilt.harness import connect, deployment
from support.report_suite import by_name, read_report
from support.scripted_checks import outcomes
from support.small_models import conv, sample

TESTS = """
from support.small_models import conv, sample, two_heads

def test_twice(hilt):
    for _ in range(2):
        hilt.check(conv(), sample())
    hilt.check(two_heads(), sample())

def test_run(hilt):
    hilt.run(conv(), sample())
"""
NPU = "corstone-300:model"


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_it=TESTS)
    return lambda *options: pytester.runpytest_inprocess("-p", "no:cacheprovider", *options)


@pytest.fixture
def asked(monkeypatch):
    real, programs = deployment.layers_of, []
    monkeypatch.setattr(deployment, "layers_of", lambda *given: programs.append(given[0]) or real(*given))
    return programs


def test_each_program_is_listed_once_and_only_for_a_report(pytester, run, asked):
    run(f"--target={NPU}").assert_outcomes(passed=2)
    run("--target=tosa-int", "--hilt-report=r").assert_outcomes(passed=2)
    assert asked == []
    result = run(f"--target={NPU}", "--hilt-report=r")
    assert len(asked) == 2
    assert not any(hasattr(each, "hilt_profiles") for each in outcomes(result).values())  # which pytest keeps

    results = by_name(read_report(pytester.path / "r"))
    first, second = results["test_twice"]["profiles"]
    with connect(NPU) as target:
        assert first["layers"] == list(map(vars, target.deploy(conv(), sample()).layers))
    assert ("stem", "Conv") in [(each["name"], each["op"]) for each in first["layers"]]
    assert (first["engine"], second != first, results["test_run"]["profiles"]) == (NPU, True, [])


def test_layers_that_cannot_be_listed_fail_no_test(pytester, run, monkeypatch):
    monkeypatch.setattr(deployment, "layers_of", lambda *_: 1 / 0)
    run(f"--target={NPU}", "--hilt-report=r").assert_outcomes(passed=2)
    profile, *_ = by_name(read_report(pytester.path / "r"))["test_twice"]["profiles"]
    assert profile["error"] == "ZeroDivisionError: division by zero"
