"""The forms in which converters write TFLite models, from the file to the check."""

import os

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")

from hilt.harness import ConfigError, UnsupportedModel, connect
from hilt.passes.base.errors import InputError, ToolError
from hilt.passes.frontends.load import load
from hilt.passes.frontends.tflite import litert
from hilt.passes.graph.provenance import source_of
from support.tflite_files import Graph, schema

RNG = np.random.default_rng(0)
SHAPE, RESULT = (1, 7, 9, 4), (1, 7, 9, 5)
KERNEL, BIAS = RNG.integers(-127, 128, (5, 3, 2, 4), np.int8), RNG.integers(-900, 900, 5, np.int32)
CONV = {"options": "Conv2D", "strideH": 1, "strideW": 1}
X = RNG.normal(0, 8, SHAPE).astype(np.float32)


@pytest.fixture
def target():
    with connect("corstone-300:model") as target:
        yield target


def quantized_conv(g, x, out=None):
    weights, bias = g.constant(KERNEL, scale=2**-7), g.constant(BIAS, scale=2**-9)
    return g.op(
        "CONV_2D", x, weights, bias, out=g.tensor(RESULT, "int8", 0.7, 5) if out is None else out, **CONV
    )


def behind_edges(first, last):
    g = Graph()
    x = g.op("QUANTIZE", g.input(SHAPE, *first, name="image"), out=g.tensor(SHAPE, "int8", 0.25, -3))
    y = g.tensor(RESULT, *last, name="scores")
    return g.returns(g.op("DEQUANTIZE" if last == ["float32"] else "QUANTIZE", quantized_conv(g, x), out=y))


def run_whole(path, x):
    return litert.open_interpreter(path.read_bytes())([x])[0]


@pytest.mark.parametrize("first", [["float32"], ["uint8", 0.25, 125]], ids=lambda edge: edge[0])
@pytest.mark.parametrize("last", [["float32"], ["uint8", 0.7, 133]], ids=lambda edge: edge[0])
def test_ports_convert_as_the_models_own_edges_do(target, tmp_path, first, last):
    path = behind_edges(first, last).save(tmp_path)
    # Every other value is a tie between two steps, and some are out of range.
    x = np.round(X * 16) / 8 if first == ["float32"] else RNG.integers(0, 256, SHAPE, np.uint8)
    program = load(path).segment
    ports = [(port.name, port.dtype, port.device_dtype) for port in program.inputs + program.outputs]
    assert ports == [("image", first[0], "int8"), ("scores", last[0], "int8")]

    core = litert.open_interpreter(program.data)([program.inputs[0].to_device(x)])[0]
    expected = run_whole(path, x)
    np.testing.assert_array_equal(program.outputs[0].from_device(core), expected, strict=True)
    result = target.check(path, x)
    np.testing.assert_array_equal(result.outputs[0], expected, strict=True)


def test_published_model_with_a_signature_behind_float_edges(target, test_data, tmp_path):
    original, g = test_data / "models" / "hello_world_int8" / "model.tflite", Graph()
    g.model = schema.ModelT.InitFromPackedBuf(original.read_bytes(), 0)
    g.graph, [signature] = g.model.subgraphs[0], g.model.signatureDefs
    x = g.tensor((1, 1), name="x")
    g.op("QUANTIZE", x, out=int(g.graph.inputs[0]))
    g.graph.operators.insert(0, g.graph.operators.pop())
    y = g.op("DEQUANTIZE", int(g.graph.outputs[0]), out=g.tensor((1, 1), name="y"))
    g.graph.inputs, signature.inputs[0].tensorIndex, signature.outputs[0].tensorIndex = [x], x, y
    path = g.returns(y).save(tmp_path)
    for angle in (1.0, 2.5, 4.0):
        assert target.check(path, [[angle]]).outputs[0].item() == pytest.approx(np.sin(angle), abs=0.1)


def test_real_values_are_taken_for_either_edge(target, tmp_path):
    outputs = [
        target.run(behind_edges(first, ["float32"]).save(tmp_path), X.astype(np.float64))[0]
        for first in (["float32"], ["uint8", 0.25, 125])
    ]
    np.testing.assert_array_equal(*outputs)
    assert len(np.unique(outputs)) > 50


def test_uint8_edge_that_rescales_stays_on_the_device(target, tmp_path):
    path = behind_edges(["uint8", 0.5, 100], ["float32"]).save(tmp_path)
    x = RNG.integers(50, 150, SHAPE, np.uint8)
    assert load(path).segment.inputs[0].device_dtype == np.uint8
    np.testing.assert_allclose(target.check(path, x).outputs[0], run_whole(path, x), atol=0.71)


def test_legacy_uint8_model(target, tmp_path):
    g = Graph()
    weights = g.constant((KERNEL.astype(int) + 128).astype(np.uint8), scale=2**-7, zero_point=121)
    x, y = g.input(SHAPE, "uint8", 0.25, 125), g.tensor(RESULT, "uint8", 0.7, 133)
    path = g.returns(g.op("CONV_2D", x, weights, g.constant(BIAS, scale=2**-9), out=y, **CONV)).save(tmp_path)
    result = target.check(path, RNG.integers(60, 190, SHAPE, np.uint8))
    assert result.compared_with == ("LiteRT's reference kernels",)
    assert result.outputs[0].dtype == np.uint8
    assert result.max_steps <= 1


@pytest.mark.parametrize("quantized_again", [False, True])
def test_float_island_is_refused_by_name(target, tmp_path, quantized_again):
    g = Graph()
    x = g.op("QUANTIZE", g.input(SHAPE), out=g.tensor(SHAPE, "int8", 0.25, -3))
    y = g.op(
        "SIN",
        g.op("DEQUANTIZE", quantized_conv(g, x), out=g.tensor(RESULT)),
        out=g.tensor(RESULT, name="wave"),
    )
    if quantized_again:
        y = g.op("QUANTIZE", y, out=g.tensor(RESULT, "int8", 2**-7))
    with pytest.raises(UnsupportedModel, match=r"wave \(SIN\)"):
        target.check(g.returns(y).save(tmp_path), X)


@pytest.fixture
def hybrid(tmp_path):
    g = Graph()
    weights = g.constant(KERNEL, scale=2**-7)
    y = g.op(
        "CONV_2D", g.input(SHAPE), weights, BIAS.astype("f4") / 99, out=g.tensor(RESULT, name="conv"), **CONV
    )
    return g.returns(y).save(tmp_path)


def test_hybrid_model_meets_the_float_tolerance(hybrid):
    with connect("tosa-fp") as target:
        result = target.check(hybrid, X)
    assert result.compared_with == ("LiteRT's reference kernels (on dequantized weights)",)
    # The untouched model computes the same, but for the noise of its quantized activations.
    noise = np.linalg.norm(run_whole(hybrid, X) - result.outputs[0]) / np.linalg.norm(result.outputs[0])
    assert 1e-3 < noise < 2e-2


def test_nodes_carry_the_tflite_names(hybrid):
    assert {source_of(node) for node in load(hybrid).import_graph([X]).graph} == {("conv", "CONV_2D")}


def test_without_litert_a_float_model_runs_and_check_names_the_extra(hybrid, target, monkeypatch):
    monkeypatch.setattr(litert, "find_spec", lambda name: None)
    assert target.run(hybrid, X)[0].shape == RESULT
    with pytest.raises(ConfigError, match=r"pytest-hilt\[tflite\]"):
        target.check(hybrid, X)


def test_crash_in_litert_fails_one_check(hybrid, target, monkeypatch):
    class Crash:
        def __reduce__(self):
            return os.abort, ()

    with monkeypatch.context() as patch:
        patch.setattr(litert, "_run", Crash())
        with pytest.raises(ToolError, match="LiteRT"):
            target.check(hybrid, X)
    assert target.check(hybrid, X).sqnr_db > 30


def test_all_unknown_ops_are_listed(target, tmp_path):
    g = Graph()
    x = g.input(SHAPE)
    y = g.op("ATAN2", x, x, out=g.tensor(SHAPE, name="angle"))
    y = g.op("TFLite_Detection_PostProcess", g.op("RELU", y), out=g.tensor(SHAPE, name="boxes"))
    y = g.op("ADD", y, x, out=g.tensor(SHAPE, name="sum"), options="Add", fusedActivationFunction=5)
    with pytest.raises(UnsupportedModel) as caught:
        target.run(g.returns(y).save(tmp_path), X)
    found = [(refusal.node, refusal.op) for refusal in caught.value.refusals]
    assert found == [("angle", "ATAN2"), ("boxes", "TFLite_Detection_PostProcess"), ("sum", "ADD")]


def test_subgraph_that_calls_itself_is_refused(tmp_path):
    g = Graph()
    path = g.returns(g.op("STABLEHLO_COMPOSITE", g.input(SHAPE), options="StableHLOComposite")).save(tmp_path)
    with pytest.raises(UnsupportedModel, match="nest deeper than the limit"):
        load(path).import_graph([X])


def test_damaged_float_model_imports_or_is_refused(hybrid):
    data, rng, refused = hybrid.read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(8, len(data), 2)] = rng.integers(0, 256, 2)
        damaged.tofile(hybrid)
        try:
            source = load(hybrid)
            if hasattr(source, "import_graph") and len(source.inputs) == 1:
                source.import_graph([X])
        except (InputError, UnsupportedModel):
            refused += 1
    assert 0 < refused < 400
