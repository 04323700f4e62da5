"""The keys of *.hilt.toml files."""

import re

import pytest

from hilt.harness.case_files.reader import read_cases
from hilt.passes.base.errors import ConfigError

MODEL = 'model = "m.onnx"\n'
VERSION_1 = """
version = 1
model = "m.onnx"
calibration = ["x.npy", ["x.npy", "my data/y.bin"]]
activations = "int16"
fallback = "host"
platforms = ["corstone-300"]
tolerance = { max_steps = 1, min_sqnr_db = 25, rtol = 0.5, atol = 0 }
known_failures = [{ targets = ["gpu"], stage = "compiler", reason = "shared" }]

[cases.random]
seed = 7

[cases.given]
inputs = { x = "x.npy" }
expected = "my data/y.bin"
activations = "int8"
tolerance.max_steps = 0
known_failures = [{ targets = "mps3-a", stage = "Device", reason = "own" }]
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "my data").mkdir()
    for name in ("m.onnx", "x.npy", "my data/y.bin"):
        (tmp_path / name).touch()

    def read(text):
        (tmp_path / "a.hilt.toml").write_bytes(text.encode())
        return read_cases(tmp_path / "a.hilt.toml", lambda: ["mps3-a"])

    return read


def test_a_character_that_does_not_show_is_spelt_out(read):
    with pytest.raises(ConfigError, match=re.escape(r"'seed =\xa01'")):
        read(MODEL + "seed =\xa01\n")


def test_cases_start_from_the_top_of_the_file(read, tmp_path):
    cases = read(VERSION_1)
    assert list(cases) == ["random", "given"]
    random, given = cases.values()
    x, y = tmp_path / "x.npy", tmp_path / "my data/y.bin"
    assert (random.seed, random.inputs, random.activations) == (7, [], "int16")
    assert (given.inputs, given.expected, given.activations) == ({"x": x}, [y], "int8")
    assert (given.model, given.calibration) == (tmp_path / "m.onnx", [[x], [x, y]])
    assert given.tolerance.model_dump() == {"max_steps": 0, "min_sqnr_db": 25, "rtol": 0.5, "atol": 0}
    assert random.tolerance.max_steps == 1
    assert [known.reason for known in given.known_failures] == ["own", "shared"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VERSION_1.replace("\n", "\r\n"),
        VERSION_1.replace("version = 1", "").replace('"host"', '" Host"'),
        VERSION_1.replace('["corstone-300"]', '"corstone-300"'),
    ],
    ids=["windows", "letter case", "bare value"],
)
def test_a_file_as_users_save_it_reads_the_same(read, text):
    assert read(text) == read(VERSION_1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "model: missing; add a line"),
        ("version = 2\nnew = 1", "version: this hilt reads version 1, not 2; fix it or upgrade hilt"),
        ("model = 3", "model: must be a file's path in quotes, not 3"),
        ('model = "M.onnx"', "M.onnx does not exist; did you mean 'm.onnx'?"),
        ('model = "my data"', "my data is a folder"),
        (r'model = "my data\y.bin"', "write / between folders"),
        (r"model = 'my data\y.bin'", "does not exist; write / between folders"),
        (r'model = "a\u0000/b"', "does not exist"),
        (MODEL + 'inputs = "*.npy"', "patterns are not expanded"),
        (MODEL + 'input = "x.npy"', "input: unknown key; did you mean 'inputs'?"),
        (MODEL + "inputs = []", "inputs: must name a file"),
        (MODEL + 'inputs = [["x.npy"]]', "inputs: must be a file's path"),
        (MODEL + 'expected = "x.npy"', "inputs: missing; name the inputs"),
        (MODEL + 'inputs = "x.npy"\nseed = 1', "seed: it is for random inputs"),
        (MODEL + 'input_type = "float"', "input_type: 'float' is not a type of a raw file; choose one of"),
        (MODEL + "expected_type = { y = [] }", "expected_type: [] is not a type"),
        (MODEL + "calibration_type = []", "calibration_type: must name a type"),
        (MODEL + 'labels = "x.npy"', "labels: it is for an evaluation, and this case has no `samples`"),
        (MODEL + 'samples = "x.npy"\ntolerance.max_steps = 1', "tolerance: it is for a check"),
        (MODEL + 'samples = "x.npy"\nmetric = "mAP"', "metric: 'mAP' is not a metric of a case file"),
        (
            MODEL + 'samples = "x.npy"\nmax_drop = "1%"',
            'max_drop: must be a finite number, 0 or more, or "none"',
        ),
        (MODEL + 'samples = "x.npy"\nmax_drop = 5', "write 0.01 for one percentage point"),
        (MODEL + "signature = 1", "signature: must be the name of one, as a string, not 1"),
        (MODEL + "seed = true", "seed: Input should be a valid integer, not True"),
        (MODEL + 'platforms = "corstone300"', "platforms[0]: unknown target 'corstone300'; did you mean"),
        (MODEL + 'known_failures = { stage = "vela", reason = "r" }', "stage: 'vela' is not known here"),
        ('model = "~no-such-user/m.onnx"', "model: cannot reach"),
        (MODEL + "platforms = []", "platforms: empty"),
        (MODEL + 'activations = "int4"', 'activations: must be "int8" or "int16", or map layers'),
        (MODEL + 'activations.head.0 = "int16"', "put a name with dots in quotes"),
        (MODEL + "max_steps = 1", "max_steps: unknown here; write tolerance.max_steps"),
        (MODEL + "tolerance = 1", "tolerance: must be a table such as"),
        (MODEL + "tolerance.min_sqnr_db = nan", "tolerance.min_sqnr_db: Input should be"),
        (MODEL + '[tolerance]\nexpected = "x.npy"', "tolerance.expected: unknown here; move it above"),
        (
            MODEL + "[cases.a]\ntolerance.steps = 1",
            "a.tolerance.steps: unknown key; did you mean 'max_steps'",
        ),
        (MODEL + '[cases.a]\nexpect = "x.npy"', "cases.a.expect: unknown key; did you mean 'expected'?"),
        (MODEL + "[[cases]]", "cases: must be tables such as [cases.first]"),
        (MODEL + "[cases]", "cases: empty"),
        (MODEL + '[cases]\na = "x.npy"', "cases.a: must be tables"),
        (MODEL + '[cases."a::b"]', "cases.a::b: rename it"),
        (MODEL + '[[known_failures]]\ntargets = "gpu"', "known_failures[0].reason: missing"),
        (MODEL + 'known_failures = ["gpu"]', "known_failures[0]: must be tables"),
    ],
)
def test_errors_name_the_file_the_key_and_the_cure(read, text, message):
    with pytest.raises(ConfigError, match=r"a\.hilt\.toml.*" + re.escape(message)):
        read(text)
