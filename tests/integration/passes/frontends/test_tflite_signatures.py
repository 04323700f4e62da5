"""TFLite files with several signatures. LiteRT's own signature runner gives the expected outputs."""

import re
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from hilt.harness import ConfigError, Mismatch, Tolerance, cli, connect
from hilt.passes.base.errors import InputError
from hilt.passes.frontends.load import load
from hilt.passes.frontends.tflite.model import read_model
from hilt.targets.formats.tflite.reference import LITERT, tflite_reference
from support.small_models import conv
from support.tflite_files import Graph, schema

HEIGHTS = {"encode": 5, "decode": 8, "score": 3}
"""Each has a shape of its own, and so its own places in Vela's arena."""


def sign(g, key):
    def named(indices):
        return [schema.TensorMapT(name=f"port{n}", tensorIndex=index) for n, index in enumerate(indices)]

    entry = schema.SignatureDefT(named(g.graph.inputs), named(g.graph.outputs), key, g.number)
    g.model.signatureDefs = [*(g.model.signatureDefs or []), entry]


def convolutions(folder, dtype, signed=HEIGHTS):
    """Two layers for each of HEIGHTS."""
    rng, g = np.random.default_rng(0), None
    scaling = {"scale": 0.05} if dtype == "int8" else {}
    for key, height in HEIGHTS.items():
        g = Graph(g)
        x = g.input((1, height, 6, 4), dtype, **scaling)
        for layer in range(2):
            weights, bias = rng.integers(-127, 128, (4, 3, 3, 4), np.int8), np.zeros(4, np.int32)
            if scaling:
                operands = g.constant(weights, scale=2**-9), g.constant(bias, scale=0.05 * 2**-9)
            else:
                operands = weights.astype(dtype) / 512, bias.astype(dtype)
            y = g.tensor((1, height, 6, 4), dtype, name=f"{key}{layer}", **scaling)
            x = g.op("CONV_2D", x, *operands, out=y, options="Conv2D", strideH=1, strideW=1)
        g.returns(x)
        if key in signed:
            sign(g, key)
    return g.save(folder)


def sample(key, dtype):
    return np.random.default_rng(1).integers(-100, 100, (1, HEIGHTS[key], 6, 4)).astype(dtype)


def in_litert(path, key, x):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return interpreter.get_signature_runner(key)(port0=x)["port0"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vela")
    flags = ["--accelerator-config=ethos-u55-128", f"--output-dir={folder}"]
    command = [sys.executable, "-m", "ethosu.vela", convolutions(folder, "int8"), *flags]
    subprocess.run(command, check=True, timeout=120)
    return folder / "m_vela.tflite"


@pytest.fixture(scope="module")
def npu():
    with connect("corstone-300:model") as target:
        yield target


@pytest.mark.parametrize("key", HEIGHTS)
def test_float(tmp_path, key):
    path, x = convolutions(tmp_path, "float32"), sample(key, "float32")
    with connect("tosa-fp") as target:
        result = target.check(path, x, signature=key, expected=in_litert(path, key, x))
    assert result.compared_with == ("LiteRT's reference kernels", "the expected outputs")


@pytest.mark.parametrize("key", HEIGHTS)
def test_quantized_before_and_after_vela(npu, tmp_path, compiled, key):
    path, x = convolutions(tmp_path, "int8"), sample(key, "int8")
    y, source = in_litert(path, key, x), load(path, key)
    np.testing.assert_array_equal(LITERT.run(source.segment, [x])[0], y)
    result = npu.check(source, x, expected=y)
    assert result.compared_with == (tflite_reference().name, "the expected outputs")
    assert load(compiled, key).segment.format == "vela"
    np.testing.assert_array_equal(npu.run(compiled, x, signature=key)[0], result.outputs[0])


def test_triage_names_a_layer_of_the_chosen_signature(npu, tmp_path, monkeypatch):
    run = npu.session.engine.run

    def faulty(program, inputs):
        execution = run(program, inputs)
        if any(port.name == "decode1" for port in program.outputs):
            execution.outputs[-1] = execution.outputs[-1] ^ 16
        return execution

    monkeypatch.setattr(npu.session.engine, "run", faulty)
    with pytest.raises(Mismatch, match=r"first differing layer: decode1 \(CONV_2D\)"):
        npu.check(load(convolutions(tmp_path, "int8"), "decode"), sample("decode", "int8"))


def test_the_only_signature_is_the_default_wherever_its_subgraph_is(npu, tmp_path):
    path, x = convolutions(tmp_path, "int8", signed=["score"]), sample("score", "int8")
    npu.check(path, x, expected=in_litert(path, "score", x))


def loops(folder, order, dtype):
    """Subgraphs in `order`. "repeat" doubles its input thrice, and no tool knows the op of "other"."""
    graphs, g = {}, None
    for name in order:
        graphs[name] = g = Graph(g)
    form = {"shape": (2, 5), "dtype": dtype, **({"scale": 0.5} if dtype == "int8" else {})}
    counter = {"shape": (1,), "dtype": "int32"}
    g = graphs["condition"]
    step, _ = g.input(**counter), g.input(**form)
    g.returns(g.op("LESS", step, [3], out=g.tensor((1,), "bool")))
    g = graphs["body"]
    step, x = g.input(**counter), g.input(**form)
    step = g.op("ADD", step, [1], out=g.tensor(**counter), options="Add")
    g.returns(step, g.op("ADD", x, x, out=g.tensor(**form), options="Add"))
    g = graphs["repeat"]
    callees = {"condSubgraphIndex": graphs["condition"].number, "bodySubgraphIndex": graphs["body"].number}
    results = [g.tensor(**counter), g.tensor(**form)]
    g.op("WHILE", [0], g.input(**form), out=results, options="While", **callees)
    sign(g.returns(results[1]), "repeat")
    g = graphs["other"]
    sign(g.returns(g.op("Unheard", g.input((3,)))), "other")
    return g.save(folder)


@pytest.mark.parametrize(
    "order",
    ["condition other body repeat", "body repeat other condition", "repeat other condition body"],
)
def test_subgraphs_that_control_flow_calls(tmp_path, order):
    x = np.arange(-5, 5, dtype=np.int8).reshape(2, 5)
    with connect("tosa-fp") as target:
        source = load(loops(tmp_path, order.split(), "float32"), "repeat")
        target.check(source, x.astype("f4"), expected=8 * x.astype("f4"), tolerance=Tolerance(rtol=0, atol=0))
    program = load(loops(tmp_path, order.split(), "int8"), "repeat").segment
    for reference in (tflite_reference(), LITERT):
        np.testing.assert_array_equal(reference.run(program, [x])[0], 8 * x)


def test_options_that_name_subgraphs_keep_their_other_fields(tmp_path):
    g = (first := Graph(), unused := Graph(first), last := Graph(first), Graph(first))[-1]
    for each in (first, unused, last):
        each.returns(each.input((2,), "int8", 0.5))
    x = g.input((2,), "int8", 0.5)
    g.op("STABLEHLO_CASE", x, out=[], options="StablehloCase", branchSubgraphIndices=[2, 0])
    g.op(
        "STABLEHLO_COMPOSITE", x, out=[], options="StableHLOComposite", compositeAttributes=[7, 8], version=3
    )
    g.graph.operators[1].builtinOptions2.name = "mine"
    sign(g.returns(x), "only")
    path = g.save(tmp_path)
    model = read_model(path, load(path).segment.data)
    case, composite = model.main.operators
    assert (len(model.subgraphs), case.callees, composite.callees) == (3, [2, 1], [1])
    assert [composite.options[name] for name in ("Name", "CompositeAttributes", "Version")] == [
        b"mine",
        (7, 8),
        3,
    ]


def test_errors_give_the_cure(tmp_path):
    path = convolutions(tmp_path, "int8")
    for model, signature, words in [
        (
            path,
            None,
            "has 3 signatures ('encode', 'decode', 'score'), and a run or check covers one; name it",
        ),
        (path, "Decode", "has no signature 'Decode'; choose one of 'encode', 'decode', 'score'"),
        (conv(), "decode", "a ModelProto has no signatures, so there is no 'decode' to choose; leave out"),
    ]:
        with pytest.raises(ConfigError, match=re.escape(words)):
            load(model, signature)
    with pytest.raises(ConfigError, match=r"m\.tflite has no signatures"):
        load(convolutions(tmp_path, "int8", signed=[]), "decode")


def test_a_signature_of_a_missing_subgraph_is_damage(tmp_path):
    g = Graph()
    sign(g.returns(g.input((2,))), "only")
    g.model.signatureDefs[0].subgraphIndex = 1
    with pytest.raises(InputError, match="damaged"):
        load(g.save(tmp_path))


def test_the_command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    convolutions(tmp_path, "float32")
    assert cli.main(["check", "m.tflite"]) == 2
    assert cli.main(["check", "m.tflite", "--signature", "decode"]) == 0
    assert cli.main(["lower", "m.tflite", "--signature", "score"]) == 0
    out, err = capfd.readouterr()
    assert "--signature" in err
    assert "m.tflite, signature 'decode': random inputs" in out
    assert "output 'score1': int8[1, 3, 6, 4]" in out
