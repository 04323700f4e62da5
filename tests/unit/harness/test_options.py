"""One type holds the keywords of `deploy`, and the keys and flags follow from it."""

from pathlib import Path

import numpy as np
import pytest

from hilt.harness import ConfigError
from hilt.harness.case_files.reader import read_cases
from hilt.harness.cli.parser import make_parser
from hilt.harness.options import KEYWORDS, for_passes, options_in, with_defaults

IN_PYTHON_ONLY = dict.fromkeys(("calibration", "kwargs", "passes"))
EVERY = {
    "activations": "int16",
    "fallback": "host",
    "signature": "encode",
    "outputs": ("a", "b"),
    "sram_bytes": 4096,
    "compiler_flags": ("--optimise", "Size", "--config=no such.ini"),
}


def test_a_flag_for_each():
    words = (
        "check m.onnx --activations INT16 --fallback Host --signature encode --outputs a b --sram-bytes 4096"
    )
    flags = ["--compiler-flags=--optimise Size", "--compiler-flags='--config=no such.ini'"]
    assert {*EVERY, "source"} == KEYWORDS.keys()
    given = options_in(make_parser().parse_args([*words.split(), *flags, "--source", "s.pt2"]))
    assert given == IN_PYTHON_ONLY | EVERY | {"source": Path("s.pt2")}
    assert options_in(make_parser().parse_args(["check", "m.onnx"])) == with_defaults({})


def case_of(folder, text):
    (folder / "m.onnx").touch()
    (path := folder / "m.hilt.toml").write_text(f'model = "m.onnx"\n{text}')
    return read_cases(path, list)["check"]


def test_a_key_for_each(tmp_path):
    lines = [
        f"{key} = {list(value) if isinstance(value, tuple) else value!r}" for key, value in EVERY.items()
    ]
    given = options_in(case_of(tmp_path, "\n".join([*lines, 'source = "m.onnx"'])))
    assert given == IN_PYTHON_ONLY | EVERY | {"source": tmp_path / "m.onnx"}
    assert options_in(case_of(tmp_path, "")) == with_defaults({})


def test_a_file_among_a_cases_flags_lies_in_its_folder(tmp_path):
    (ini := tmp_path / "my board.ini").touch()
    case = case_of(tmp_path, 'compiler_flags = ["--config=my board.ini", "--config", "my board.ini", "Size"]')
    assert options_in(case)["compiler_flags"] == (f"--config={ini}", "--config", str(ini), "Size")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("activations", "int4"),
        ("activations", None),
        ("fallback", "cpu"),
        ("signature", 1),
        ("outputs", [1.5]),
        ("sram_bytes", 0),
        ("sram_bytes", "384K"),
        ("sram_bytes", 1.5),
        ("sram_bytes", True),
        ("compiler_flags", [1]),
    ],
)
def test_a_wrong_value_is_named(key, value):
    with pytest.raises(ConfigError, match=f"{key} must be .*, not "):
        with_defaults({key: value})


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match="unknown keyword 'sram_byte'; did you mean 'sram_bytes'"):
        with_defaults({"sram_byte": 1})


def test_numbers_of_numpy_become_plain():
    options = with_defaults({"sram_bytes": np.int64(4096), "outputs": np.int32(1)})
    assert [type(options["sram_bytes"]), type(options["outputs"][0])] == [int, int]


def test_the_compilers_options_do_not_part_lowerings_in_the_cache():
    assert for_passes(with_defaults(EVERY)).keys() == {"activations", "signature", "outputs"}
