"""TFLite files that are invalid, or ask for too much."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")

from hilt.passes.base.errors import InputError, UnsupportedModel
from hilt.passes.frontends.load import load
from hilt.passes.frontends.tflite import importer
from support.tflite_files import Graph, quantized_network

SHAPE = (1, 4, 4, 2)
X = np.ones(SHAPE, np.float32)
POOL = {"options": "Pool2D", "strideH": 1, "strideW": 1, "filterHeight": 2, "filterWidth": 2}


@pytest.mark.parametrize("form", [("float32",), ("int8", 0.5)], ids=["float", "quantized"])
@pytest.mark.parametrize(
    ("op", "options", "words"),
    [
        ("MAX_POOL_2D", POOL | {"strideW": 0}, "StrideW is 0"),
        ("AVERAGE_POOL_2D", POOL | {"filterHeight": -1}, "FilterHeight is -1"),
        (
            "CONV_2D",
            {"options": "Conv2D", "strideH": 1, "strideW": 1, "dilationHFactor": 0},
            "DilationHFactor",
        ),
        ("DEPTH_TO_SPACE", {"options": "DepthToSpace"}, "BlockSize is 0"),
        ("SPLIT", {"options": "Split", "numSplits": 2**30}, "not its number of outputs"),
    ],
)
def test_invalid_options(tmp_path, form, op, options, words):
    g = Graph()
    g.returns(g.op(op, g.input(SHAPE, *form), out=g.tensor(SHAPE, *form, name="y"), **options))
    with pytest.raises(InputError, match=rf"not a valid TFLite model \(y \({op}\): .*{words}"):
        load(g.save(tmp_path))


def test_a_constant_that_is_shorter_than_its_shape(tmp_path):
    g = Graph()
    g.returns(g.op("ADD", g.input(SHAPE), g.constant(X, shape=(9, 4, 4, 2), name="k")))
    with pytest.raises(InputError, match="'k' has 128 bytes, too few"):
        load(g.save(tmp_path))


def test_a_tensor_over_the_limit(tmp_path):
    g = Graph()
    g.returns(g.op("TILE", g.input(SHAPE, "int8", 0.5), [1] * 4, out=g.tensor([10**5] * 2, "int8", 0.5)))
    with pytest.raises(UnsupportedModel, match="over 268,435,456 values"):
        load(g.save(tmp_path))


@pytest.mark.parametrize(
    ("op", "operands", "words"),
    [
        ("RESIZE_NEAREST_NEIGHBOR", lambda x: (x, [2**31 - 1, 4]), "2,147,483,647 positions"),
        ("ONE_HOT", lambda x: ([1], [2**31 - 1], x, x), "over 268,435,456 values"),
        ("UNPACK", lambda x: (x,), "1 outputs for an axis of 100,000"),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", lambda x: (x,) * 5, "100,000 steps"),
    ],
)
def test_operators_that_would_unfold_into_too_much(tmp_path, op, operands, words):
    g, shape = Graph(), (100_000, 1) if op == "UNPACK" else (1, 100_000, 1, 1)
    source = load(g.returns(g.op(op, *operands(g.input(shape)))).save(tmp_path))
    with pytest.raises(UnsupportedModel, match=words):
        source.import_graph([np.ones(shape, np.float32)])


def test_a_dilated_kernel_that_vela_would_fill_in(tmp_path):
    g = quantized_network(np.random.default_rng(0))
    g.graph.operators[0].builtinOptions.dilationWFactor = 2**24
    with pytest.raises(
        UnsupportedModel, match=r"\(CONV_2D\): its dilated kernel of shape \[4, 3, 33554433, 4\]"
    ):
        load(g.save(tmp_path))


def test_calls_that_multiply(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "MAX_CALLS", 100)
    graphs = [main := Graph(), *(Graph(main) for _ in range(8))]
    for g in graphs:
        x = g.input(SHAPE)
        for _ in range(0 if g is graphs[-1] else 2):
            x = g.op(
                "STABLEHLO_COMPOSITE",
                x,
                options="StableHLOComposite",
                decompositionSubgraphIndex=g.number + 1,
            )
        g.returns(x)
    with pytest.raises(UnsupportedModel, match="calls subgraphs more than the limit of 100 times"):
        load(main.save(tmp_path)).import_graph([X])
