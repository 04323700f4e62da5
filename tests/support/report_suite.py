"""Source for a suite with one test of each outcome that a report tells apart."""

import json
from xml.etree import ElementTree

MARKUP = "</script><img src=x onerror=document.title='hit'><!--<script>&amp;\u2028$style"

EVERY_OUTCOME = f"""
import os, warnings
from dataclasses import replace
import numpy as np, pytest
from hilt.harness import DeviceError, Mismatch, Tolerance, WeakCheckWarning
from hilt.harness.triage.diagnosis import Diagnosis, ErrorPicture, Layer, LayerNoise
from hilt.harness.errors import Regression, failure_of, mismatch
from hilt.harness.plugin.targets import ROSTER
from hilt.harness import ToolError
from hilt.targets.lab.pool.roster import Incident
from support.small_models import conv, determinant, sample

MARKUP = {MARKUP!a}
INF = float("inf")

def test_passed(hilt):
    for seed in range(2):
        hilt.check(conv(), sample(seed))

def test_mismatch(hilt): hilt.check(conv(), 4 * sample(), calibration=[sample()])
def test_uncompared(hilt): hilt.run(conv(), sample())
def test_weak(hilt): hilt.check(conv(), 0 * sample(), calibration=[sample()])
def test_unsupported(hilt): hilt.check(determinant(), sample(shape=(2, 3, 3)))
def test_regression(hilt): raise Regression("cycles rose")
def test_error(hilt): raise ToolError("Vela crashed")
def test_failed(hilt): assert 1 == 2
def test_without_target(): pass

def test_lab(hilt, request):
    request.config.stash[ROSTER].incidents.append(Incident("quarantined", "mps3-a", "silent"))
    raise DeviceError("mps3-a is silent")

def test_retried(hilt, request):
    request.config.stash[ROSTER].incidents.append(Incident("retried", "mps3-b", MARKUP))
    hilt.check(conv(), sample())

@pytest.mark.skip(reason="not today")
def test_skipped(hilt): pass

@pytest.mark.xfail(reason="an old fault")
def test_known(hilt): raise Mismatch("wrong")

@pytest.fixture
def broken(): raise OSError("no such rig")
def test_setup(hilt, broken): pass

@pytest.fixture
def stuck():
    yield
    raise DeviceError("cannot power off")
def test_teardown(hilt, stuck): hilt.check(conv(), sample())

@pytest.mark.parametrize("name", [MARKUP])
def test_markup(hilt, name):
    print(MARKUP)
    try:
        hilt.check(conv(), sample(), tolerance=Tolerance(min_sqnr_db=90))
    except Mismatch as error:
        failure = failure_of(error)
    blamed = Layer(MARKUP, "Conv", ("relu",))
    layers = (
        LayerNoise(Layer("first", "Conv"), 40.0, 1.0, 0.0, INF),
        LayerNoise(blamed, 30.0, 10.0, 0.25, 12.0),
        LayerNoise(Layer("last", "Add"), -INF, INF),
    )
    cells = ((0.0, 1.0, 2.0), (4.0, INF, 0.0))
    edges = (-1.5, -0.5, 0.5, 1.5)
    errors = ErrorPicture(MARKUP, MARKUP, "steps", edges, (0, 99, 9), cells, MARKUP, "axis 3")
    diagnosis = Diagnosis("device", MARKUP, flaky=True, layer=blamed, layers=layers, errors=errors)
    # pytest-xdist cannot carry a lone surrogate.
    message = MARKUP + ("" if "PYTEST_XDIST_WORKER" in os.environ else "\\udc80")
    raise mismatch(message, replace(failure, diagnosis=diagnosis))
"""

OUTCOMES = {
    "test_passed": "passed",
    "test_mismatch": "mismatch",
    "test_uncompared": "uncompared",
    "test_weak": "weak",
    "test_unsupported": "unsupported",
    "test_regression": "regression",
    "test_error": "error",
    "test_failed": "failed",
    "test_without_target": "passed",
    "test_lab": "lab",
    "test_retried": "passed",
    "test_skipped": "skipped",
    "test_known": "known",
    "test_setup": "error",
    "test_teardown": "lab",
    "test_markup": "mismatch",
}


def read_report(folder):
    """report.json, which must be strict JSON and hold the same as the page."""

    def refuse(token):
        raise ValueError(f"{token} is not JSON")

    report = json.loads((folder / "report.json").read_text("ascii"), parse_constant=refuse)
    data = (folder / "index.html").read_text("utf-8").partition('"application/x-ndjson">\n')[2]
    lines = [json.loads(line) for line in data.partition("</script>")[0].splitlines()]
    assert [line["result"] for line in lines if "result" in line] == report["results"]
    assert lines[-1] == {"run": report["run"]}
    return report


def by_name(report):
    return {each["test"].partition("::")[2].partition("[")[0]: each for each in report["results"]}


def outcomes(report):
    return {name: each["outcome"] for name, each in by_name(report).items()}


def properties(path):
    """By test, those in a JUnit file. None may come twice."""
    cases = {}
    for case in ElementTree.parse(path).iter("testcase"):
        pairs = [(each.get("name"), each.get("value")) for each in case.iter("property")]
        cases[case.get("name")] = {name.removeprefix("hilt_"): value for name, value in pairs}
        assert len(cases[case.get("name")]) == len(pairs)
    return cases
