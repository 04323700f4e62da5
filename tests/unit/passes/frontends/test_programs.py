"""TFLite and TOSA files."""

import numpy as np
import pytest
from tosa_tools import tosa_serializer as ts

from hilt.passes.base.errors import InputError, UnsupportedModel
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import random_inputs


def tosa_file(folder, minor=0, dtype=ts.DType.INT16, shape=(2, 3)):
    serializer = ts.TosaSerializer("", targetMajor=1, targetMinor=minor, targetDraft=bool(minor))
    block = serializer.currRegion.currBasicBlock
    attribute = ts.TosaSerializerAttribute()
    attribute.setAttribute(ts.Op.BITWISE_AND)
    for name in ("a", "b", "y"):
        block.addTensor(name, list(shape), dtype)
    block.addInput("b")
    block.addInput("a")
    block.addOutput("y")
    block.addOperator(ts.Op.BITWISE_AND, ["a", "b"], ["y"], attribute)
    (folder / "m.tosa").write_bytes(bytes(serializer.serialize()))
    return folder / "m.tosa"


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("BOOL", "?"),
        ("INT8", "i1"),
        ("INT16", "i2"),
        ("INT32", "i4"),
        ("INT48", "i8"),
        ("FP32", "f4"),
        ("FP16", "f2"),
    ],
)
def test_tosa_ports(tmp_path, code, dtype):
    program = load(tosa_file(tmp_path, dtype=getattr(ts.DType, code))).segment
    assert (program.format, program.data) == ("tosa", (tmp_path / "m.tosa").read_bytes())
    assert [(p.name, p.position, p.shape, p.dtype) for p in program.inputs + program.outputs] == [
        (name, position, (2, 3), dtype) for name, position in (("b", 0), ("a", 1), ("y", 0))
    ]


def test_tosa_refusals(tmp_path):
    with pytest.raises(InputError, match=r"is TOSA 1\.1"):
        load(tosa_file(tmp_path, minor=1))
    with pytest.raises(UnsupportedModel, match="fp8e4m3"):
        load(tosa_file(tmp_path, dtype=ts.DType.FP8E4M3))


def assert_truncations_are_refused(data, path):
    # Alignment may leave up to 16 bytes at the end that mean nothing.
    for size in {*np.linspace(0, len(data) - 17, 60, dtype=int), *range(len(data) - 48, len(data) - 16, 4)}:
        path.write_bytes(data[:size])
        with pytest.raises(InputError):
            load(path)


def test_truncated_tosa(tmp_path):
    assert_truncations_are_refused(tosa_file(tmp_path).read_bytes(), tmp_path / "cut.tosa")


@pytest.mark.parametrize(
    "name", ["models/hello_world_int8", "models/mlperf_kws_int8", "golden/kws_cnn_small-u55-128"]
)
def test_truncated_tflite(test_data, tmp_path, name):
    assert_truncations_are_refused((test_data / name / "model.tflite").read_bytes(), tmp_path / "cut.tflite")


def test_damaged_tflite_opens_or_is_refused(test_data, tmp_path):
    data, rng = (test_data / "models/hello_world_int8/model.tflite").read_bytes(), np.random.default_rng(0)
    refused = 0
    for _ in range(200):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(8, len(data), 4)] = rng.integers(0, 256, 4)
        damaged.tofile(tmp_path / "m.tflite")
        try:
            load(tmp_path / "m.tflite")
        except (InputError, UnsupportedModel):
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "person_detect", "seanet_transpose_conv_int16"])
def test_litert_sees_the_same_ports_and_runs_random_inputs(test_data, name):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    source = load(test_data / "models" / name / "model.tflite")
    program = source.segment
    interpreter = litert.Interpreter(
        model_content=program.data, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for details, array in zip(
        interpreter.get_input_details(), random_inputs(source, np.random.default_rng(0)), strict=True
    ):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    assert program.format == "tflite"
    edges = interpreter.get_input_details() + interpreter.get_output_details()
    for port, details in zip(program.inputs + program.outputs, edges, strict=True):
        assert (port.name, port.shape, port.dtype) == (
            details["name"],
            tuple(details["shape"]),
            details["dtype"],
        )
        scaling = port.quantization
        assert ((scaling.scale, scaling.zero_point) if scaling else (0, 0)) == details["quantization"]


def test_floats_are_quantized_for_tflite(test_data):
    path = test_data / "models/hello_world_int8/model.tflite"
    source = load(path)
    assert source.segment.data == path.read_bytes()
    assert conform_inputs(source, [[[1.0]]])[0].tolist() == [[round(1 / 0.02448012) - 128]]
    assert conform_inputs(source, [[[1]]])[0].tolist() == [[1]]
    with pytest.raises(InputError, match="NaN"):
        conform_inputs(source, [[[np.nan]]])


def test_vela_output_is_recognised(test_data):
    program = load(test_data / "golden/kws_cnn_small-u55-128/model.tflite").segment
    assert (program.format, [port.shape for port in program.inputs]) == ("vela", [(1, 490)])
