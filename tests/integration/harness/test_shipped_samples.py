"""Files that ExecuTorch and Vela have written, with the outputs of PyTorch and TFLite Micro."""

import shutil

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, ToolError, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.harness.errors import failure_of

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

U55 = """
    pte-channels-last pte-cortex-m-qdq pte-float-io pte-int16 pte-int8-io pte-many-ports pte-tosa
    pte-two-delegates tflite-cpu-between tflite-cpu-int8 tflite-detection tflite-variables"""
NEEDS_QEMU = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs QEMU")
RUNS = [
    *((sample, "corstone-300:model") for sample in U55.split()),
    *(pytest.param(sample, "corstone-300:qemu", marks=NEEDS_QEMU) for sample in U55.split()),
    ("pte-u65", "corstone-300-u65-256:model"),
    ("pte-u85", "corstone-320:model"),
    ("pte-tosa", "tosa-int"),
]


def cases(folder):
    for number in (0, 1):
        yield [
            [np.load(path) for path in sorted(folder.glob(f"{kind}_{number}_*.npy"))]
            for kind in ("input", "expected")
        ]


def files(folder):
    """The one that ships, and its source."""
    names = (
        ("model.pte", "quantized.pt2")
        if folder.name.startswith("pte")
        else ("model_vela.tflite", "model.tflite")
    )
    return [folder / name for name in names]


@pytest.mark.parametrize(("sample", "name"), RUNS)
def test_a_sample_gives_its_outputs(test_data, sample, name):
    model, source = files(folder := test_data / "shipped" / sample)
    tolerance = Tolerance(max_steps=1 if sample == "pte-int16" else 0)
    with connect(name) as target:
        for inputs, expected in cases(folder):
            assert (
                target.check(model, *inputs, source=source, expected=expected, tolerance=tolerance).sqnr_db
                > 70
            )


@pytest.mark.parametrize("sample", [each for each in U55.split() if each.startswith("pte")])
def test_a_program_is_near_its_float_source(test_data, sample):
    inputs, _ = next(cases(folder := test_data / "shipped" / sample))
    with connect("corstone-300:model") as target:
        assert 30 < target.check(folder / "model.pte", *inputs, source=folder / "float.pt2").sqnr_db < 55


def test_a_bundle_needs_one_line(test_data):
    assert (
        main(["check", str(test_data / "shipped/pte-float-io/model.bpte"), "--target", "corstone-300"]) == 0
    )


@pytest.mark.parametrize("name", ["corstone-300:model", pytest.param("corstone-300:qemu", marks=NEEDS_QEMU)])
def test_a_preset_variable_blames_the_compiler(test_data, name):
    model, source = files(folder := test_data / "shipped/tflite-variables-preset")
    inputs, expected = next(cases(folder))
    for keywords in ({"source": source}, {"expected": expected}):
        with connect(name) as target, pytest.raises(Mismatch, match="by up to 39 steps") as caught:
            target.check(model, *inputs, **keywords)
        assert failure_of(caught.value).diagnosis.stage == "compiler"


@pytest.mark.parametrize(("sample", "named"), [("pte-vgf", "VgfBackend"), ("pte-cortex-m", "no delegate")])
def test_what_has_no_engine_is_refused(test_data, sample, named):
    inputs, _ = next(cases(folder := test_data / "shipped" / sample))
    with connect("corstone-300:model") as target, pytest.raises(UnsupportedModel, match=named):
        target.run(folder / "model.pte", *inputs)


@pytest.mark.parametrize("sample", ["pte-float-io", "pte-two-delegates", "tflite-cpu-between"])
def test_one_flipped_byte_of_the_weights_fails(test_data, sample, tmp_path):
    model, source = files(folder := test_data / "shipped" / sample)
    inputs, _ = next(cases(folder))
    data = bytearray(model.read_bytes())
    with connect("corstone-300:model") as target:
        target.triage_seconds = 0
        segment = next(each for each in target.deploy(model, *inputs).program.segments if each.on_device)
        weights = target.session.engine.compile(segment).constants
        data[data.index(weights) + len(weights) // 4] ^= 0xFF
        (flipped := tmp_path / model.name).write_bytes(data)
        with pytest.raises(
            (Mismatch, ToolError), match=r"differs from|its weights or its stream may be damaged"
        ):
            target.check(flipped, *inputs, source=source)
