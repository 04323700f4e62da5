"""`hilt build`."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from hilt.harness import cli
from support.saved import contents, saved
from support.small_models import conv, sample

MODEL = "corstone-300:model"
SAMPLES = np.concatenate([sample(seed) for seed in range(4)])


@pytest.fixture
def build(tmp_path, monkeypatch, capfd):
    """Gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    onnx.save(conv(), "my conv.onnx")
    np.save("samples.npy", SAMPLES)
    np.save("x.npy", sample(2))
    return lambda *more: (
        cli.main(["build", "my conv.onnx", f"--target={MODEL}", *more]),
        *capfd.readouterr(),
    )


@pytest.mark.parametrize(("flags", "seed"), [([], 0), (["--input", "x.npy"], 2)])
def test_it_checks_and_then_writes_what_save_does(build, flags, seed):
    status, out, _ = build("--calibration", "samples.npy", "--sram-bytes=4096", *flags)
    assert (status, "passed: compared with the TOSA reference model" in out) == (0, True)
    assert "give --input and --calibration different samples" in out
    assert "wrote build/my conv/my-conv_vela.tflite\n" in out
    assert shlex.split(out.rpartition(": ")[2]) == ["pytest", "build/my conv", f"--target={MODEL}"]
    saved("by hand", MODEL, "my conv.onnx", sample(seed), calibration=SAMPLES, sram_bytes=4096)
    assert contents(Path("build/my conv")) == contents(Path("by hand"))


@pytest.mark.parametrize("flags", [[], ["--input", "x.npy"], ["--no-check"], ["--min-sqnr-db=200"]])
def test_no_scales_ship_that_come_from_random_or_single_inputs(build, flags):
    status, _, err = build(*flags)
    assert (status, "no `calibration`" in err, Path("build").exists()) == (2, True, False)


def test_a_mismatch_saves_nothing_unless_the_check_is_left_out(build):
    flags = ["--calibration", "samples.npy", "--min-sqnr-db=200", "-o", "out"]
    status, _, err = build(*flags)
    assert (status, "replay: hilt replay hilt-out/" in err, Path("out").exists()) == (1, True, False)
    status, out, _ = build(*flags, "--no-check")
    assert (status, "passed" in out) == (0, False)
    assert "wrote out/my-conv_vela.tflite without a check" in out
