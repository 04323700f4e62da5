"""*.hilt.toml files, as a partner's pytest run shows them."""

import re
import shutil
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from support.report_suite import read_report
from support.small_models import SHAPE, conv, make_model, sample

CASES = """
model = "data/conv.onnx"

[cases.random]
seed = 5

[cases.right]
inputs = "data/x.bin"
expected = "data/y.npz"

[cases.wrong]
inputs = "data/x.bin"
expected = "data/negated.npy"

[cases.strict]
seed = 9
tolerance.min_sqnr_db = 70

[cases.wide]
activations = "int16"
tolerance.min_sqnr_db = 43

[cases.clipped]
inputs = "data/x.bin"
calibration = "data/small.bin"
calibration_type = "float32"

[cases.doubles]
inputs = "data/x64.bin"
input_type = "Float64"
expected = "data/y64.bin"
expected_type = { y = "float64" }

[cases.unsigned]
signature = "encode"

[cases.short]
inputs = "data/short.bin"

[cases.split]
model = "data/det.onnx"
fallback = "host"

[cases.known]
tolerance.min_sqnr_db = 70
known_failures = [{ targets = "tosa-int", stage = "quantization", reason = "eight bits" }]

[cases.misjudged]
tolerance.min_sqnr_db = 70
known_failures = [{ targets = "tosa-int", stage = "device", reason = "old image" }]

[cases.pytestmark]
platforms = "tosa-fp"
"""


@pytest.fixture
def suite(pytester):
    data = pytester.mkdir("my suite") / "data"
    data.mkdir()
    onnx.save(conv(), data / "conv.onnx")
    nodes = [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("Det", ["r"], ["y"])]
    nodes.insert(0, helper.make_node("Add", ["a", "a"], ["x"]))
    onnx.save(make_model(nodes, {"a": (20, 2, 2)}, {"y": (20,)}), data / "det.onnx")
    (y,) = onnxruntime.InferenceSession(data / "conv.onnx").run(None, {"x": sample()})
    sample().tofile(data / "x.bin")
    sample().astype(np.int8).tofile(data / "short.bin")
    (sample(1, (3, *SHAPE)) / 100).tofile(data / "small.bin")
    sample().astype(np.float64).tofile(data / "x64.bin")
    y.astype(np.float64).tofile(data / "y64.bin")
    np.savez(data / "y.npz", y=y)
    np.save(data / "negated.npy", -y)
    (data.parent / "Conv.HILT.toml").write_text(CASES)
    return data.parent


def test_cases_run_on_each_target(pytester, suite):
    (suite / "broken.hilt.toml").write_text('modle = "data/conv.onnx"')
    result = pytester.runpytest_subprocess(
        "--target=tosa-int,tosa-fp", "-v", "--hilt-report=out", "--continue-on-collection-errors", timeout=120
    )
    outcomes = {
        "random": ("PASSED", "PASSED"),
        "right": ("PASSED", "PASSED"),
        "wrong": ("FAILED", "FAILED"),
        "strict": ("FAILED", "PASSED"),
        "wide": ("PASSED", "PASSED"),
        "clipped": ("FAILED", "PASSED"),
        "doubles": ("PASSED", "PASSED"),
        "unsigned": ("FAILED", "FAILED"),
        "short": ("FAILED", "FAILED"),
        "split": ("PASSED", "PASSED"),
        "known": ("XFAIL", "PASSED"),
        "misjudged": ("FAILED", "PASSED"),
        "pytestmark": ("SKIPPED", "PASSED"),
    }
    output = result.stdout.str()
    for name, pair in outcomes.items():
        for target, outcome in zip(("tosa-int", "tosa-fp"), pair, strict=True):
            assert f"my suite/Conv.HILT.toml::{name}[{target}] {outcome}" in output
    result.stdout.fnmatch_lines(
        [
            "*broken.hilt.toml: modle: unknown key; did you mean 'model'?",
            "Mismatch: output 'y' on tosa-int differs from the expected outputs",
            "*Conv.HILT.toml::wrong",
            "  replay: hilt replay *wrong-tosa-int.zip",
            "*x.bin, read as float32[[]1, 3, 6, 7]",
            "ConfigError: *conv.onnx has no signatures, so there is no 'encode'*",
            "InputError: *short.bin holds 126 bytes but input 'x' * takes 504 bytes*",
            "*= hilt =*",
        ]
    )
    assert ".py:" not in output
    results = {each["id"].partition("::")[2]: each for each in read_report(pytester.path / "out")["results"]}
    assert "This is not the known failure" in results["misjudged[tosa-int]"]["problems"][0]["message"]
    with zipfile.ZipFile(pytester.path / "hilt-out/strict-tosa-int.zip") as bundle:
        (manifest,) = (name for name in bundle.namelist() if name.endswith(".json"))
        assert re.search(rb'"case": ?9\b', bundle.read(manifest))


def test_selection(pytester, suite):
    (suite / "._Conv.HILT.toml").write_bytes(b"\0\5\26\7")
    for args in (["-k", "right and fp"], [f"{suite}/Conv.HILT.toml::right[tosa-fp]"]):
        _, recorder = pytester.inline_genitems(
            "--target=tosa-int,tosa-fp", "-o", "python_functions=check_*", *args
        )
        (selected,) = recorder.getcalls("pytest_collection_finish")
        assert [item.name for item in selected.session.items] == ["right[tosa-fp]"]
        assert not recorder.getfailedcollections()


def test_collecting_loads_no_model(pytester, suite):
    pytester.makeconftest(
        """
        import sys

        def pytest_collection_finish():
            print("heavy:", sorted({"numpy", "onnx"} & set(sys.modules)))
        """
    )
    pytester.runpytest_subprocess("--collect-only", timeout=60).stdout.fnmatch_lines(["*heavy: [[]]"])


def test_published_vectors_under_xdist(pytester, test_data):
    for npu in ("u55-128", "u65-512"):
        folder = pytester.mkdir(npu)
        for name in ("model.tflite", "input.bin", "expected.bin"):
            shutil.copyfile(test_data / "golden" / f"kws_cnn_small-{npu}" / name, folder / name)
        (folder / "kws.hilt.toml").write_text(
            'model = "model.tflite"\ninputs = "input.bin"\nexpected = "expected.bin"\n'
            f'platforms = "corstone-300-{npu}"'
        )
    result = pytester.runpytest_subprocess(
        "--target=corstone-300:model,corstone-300-u65-512:model", "-n1", timeout=120
    )
    result.assert_outcomes(passed=2, skipped=2)
    result.stdout.fnmatch_lines(["*compared with the expected outputs"])
