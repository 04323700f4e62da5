"""`hilt evaluate` and case files, and an evaluation's figures in summary, baseline, JUnit and report."""

import re
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from hilt.harness import cli, connect
from hilt.harness.case_files.data import open_evaluation
from hilt.harness.options import with_defaults
from hilt.passes.frontends.samples import SampleForm
from support.classifiers import CALIBRATION, WEIGHTS, classifier, deployed, labelled, scores_of, top_k
from support.graphs import model, normal
from support.report_suite import by_name, properties, read_report

X, Y = labelled(10)
TOP1 = top_k(scores_of(X), Y)


@pytest.fixture
def files(pytester):
    onnx.save(proto := classifier(), "one.onnx")
    onnx.save(classifier(4), "four.onnx")
    onnx.save(model("s = Add(a, b) y = MatMul(s, w)", {"a": X[:1], "b": X[:1]}, w=WEIGHTS), "two.onnx")
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(proto, "open.onnx")
    for name, array in {"x": X, "y": Y, "c": CALIBRATION, "narrow": CALIBRATION / 30}.items():
        np.save(f"{name}.npy", array)


@pytest.fixture
def command(files, capfd):
    return lambda line: (cli.main(["evaluate", *line.split()]), "".join(capfd.readouterr()))


def test_every_form_of_file_gives_the_same_score(command):
    np.save("columns.npy", np.asfortranarray(X.astype(">f8")))
    np.save("head.npy", X[:3, None])
    np.savez_compressed("tail.npz", x=X[3:])
    np.savez("y.npz", Y.astype(float)[:, None])
    np.save("ones.npy", np.ones_like(X[0]))
    np.save("rest.npy", X - 1)
    X.tofile("x.bin")
    Y.astype(np.uint8).tofile("y.bin")
    for arguments in (
        "open.onnx --samples x.npy --labels y.npy",
        "one.onnx --samples columns.npy --labels y.npz",
        "open.onnx --samples head.npy tail.npz --labels y.npy",
        "four.onnx --samples x.bin --samples-type float32 --labels y.bin --labels-type uint8",
        "two.onnx --samples rest.npy ones.npy --labels y.npy",
    ):
        status, text = command(f"{arguments} --target tosa-fp")
        assert status == 0, text
        assert f"passed: top1 {TOP1:.4f} (source {TOP1:.4f}), agreement 100.0%" in text
        assert "on 10 samples" in text


def test_a_drop_has_its_status_and_a_bundle(command):
    line = "one.onnx --samples x.npy --calibration narrow.npy --target tosa-int,tosa-fp --metric COSINE"
    status, text = command(line)
    assert (status, text.count("Mismatch: cosine on tosa-int is"), text.count("passed: cosine")) == (1, 1, 1)
    assert cli.main(["replay", re.search(r"replay: hilt replay (\S+)", text)[1]]) == 1
    status, text = command(f"{line} --max-drop none")
    assert (status, text.count("measured: cosine")) == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "name the files with --samples"),
        ("--samples x.npy --target tosa-int", r"no `calibration`.*\(--calibration\)"),
        ("--samples x.npy x.npy --labels y.npy", "20 samples but 10 labels in y.npy"),
        ("--samples x.npy y.npy", r"input 'x' in y.npy has shape \[10\]"),
        ("--samples empty.npy", "empty.npy holds no samples"),
        ("--samples x.npy cut.npy", "cut.npy is not a whole .npy file .*cut short"),
        ("--samples x.npy --labels y.bin", "labels: y.bin is raw.*--labels-type"),
        ("--samples x.npy --labels high.npy", "sample 0: its label is 1\\d, and the model has 7 classes"),
        ("--samples x.npy --max-drop 2", "write 0.01 for one percentage point"),
    ],
)
def test_bad_files(command, arguments, words):
    np.save("empty.npy", X[:0])
    np.save("high.npy", Y + 10)
    Y.tofile("y.bin")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    status, text = command(f"one.onnx {arguments}" + " --target tosa-fp" * ("--target" not in arguments))
    assert status == 2
    assert re.search(words, text)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.bin"])
def test_samples_and_calibration_are_read_one_at_a_time(pytester, name):
    x, path = normal(400, 4000), Path(name)
    onnx.save(model("y = Abs(x)", {"x": x[:1]}), "m.onnx")
    {".npy": np.save, ".npz": np.savez_compressed, ".bin": lambda *_: x.tofile(name)}[path.suffix](name, x)
    types = {"samples_type": ["float32"], "calibration_type": ["float32"]}
    case, data = open_evaluation(Path("m.onnx"), [[path]], [], [[path]], options=with_defaults({}), **types)
    pairs = zip(data.read(SampleForm(case.inputs)), case.options["calibration"], x, strict=True)
    tracemalloc.start()
    try:
        assert all((a == row).all() and (b == row).all() for ((a,), _), (b,), row in pairs)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    finally:
        tracemalloc.stop()


CASES = """
model = "open.onnx"
samples = "x.npy"
calibration = "c.npy"

[cases.labelled]
labels = "y.npy"
max_drop = 0.25

[cases.both]
inputs = "first.npy"
metric = "cosine"

[cases.known]
calibration = "narrow.npy"
metric = "cosine"
known_failures = [{ stage = "quantization", reason = "narrow ranges" }]

[cases.failing]
calibration = "narrow.npy"
metric = "cosine"

[cases.measured]
metric = "cosine"
max_drop = "none"
"""


def test_case_files_and_where_the_figures_go(pytester, files):
    np.save("first.npy", X[:1])
    Path("m.hilt.toml").write_text(CASES)
    with connect("tosa-int") as reference:
        right = np.concatenate([deployed(reference).run(x[None])[0] for x in X])
    top1, agreement = top_k(right, Y), top_k(right, scores_of(X).argmax(1))
    options = ["--target=corstone-300:model", "--hilt-baseline=b.toml", "-p", "no:cacheprovider"]
    outputs = ["--hilt-update-baseline", "--hilt-report=report", "--junitxml=junit.xml"]
    result = pytester.runpytest_subprocess(*options, *outputs, timeout=120)
    result.assert_outcomes(passed=3, failed=1, xfailed=1)
    result.stdout.fnmatch_lines(
        [
            "Mismatch: cosine on corstone-300:model is * below the source's (allowed: 0.01)",
            "  replay: hilt replay *",
            "  evaluated open: cosine *, on 10 samples, failed",
            f"  evaluated open: top1 {top1:.4f} (source {TOP1:.4f}), agreement *%, SQNR * dB, on 10 samples",
        ]
    )
    results = by_name(read_report(Path("report")))
    assert [each["score"] and each["score"]["metric"] for each in results["both"]["checks"]] == [
        None,
        "cosine",
    ]
    (check,) = results["labelled"]["checks"]
    assert (check["score"]["device"], check["max_steps"], check["compared_with"][-1]) == (
        top1,
        0,
        "the labels",
    )
    assert results["failing"]["problems"][0]["diagnosis"]["stage"] == "quantization"

    (found,) = (each for name, each in properties(Path("junit.xml")).items() if "labelled" in name)
    names = ("metric", "score", "source_score", "agreement", "samples")
    assert [found[name] for name in names] == ["top1", *map("{:g}".format, (top1, TOP1, agreement)), "10"]

    (entry,) = tomllib.loads(Path("b.toml").read_text())["corstone-300:model"]["m.hilt.toml::labelled"]
    assert (entry["top1"], entry["agreement"], entry["sqnr_db"] > 30) == (top1, agreement, True)
    np.save("c.npy", CALIBRATION / 30)
    result = pytester.runpytest_subprocess(*options, "-k", "labelled or measured", timeout=120)
    result.stdout.fnmatch_lines(["*cosine was 0.9*, is now 0.* (-0.*; allowed: 0.01)"])
