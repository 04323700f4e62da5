"""Each imported op, on ONNX Runtime, against LiteRT's reference kernels."""

import itertools

import numpy as np
import onnx
import pytest

pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")

from flatbuffers import flexbuffers

from hilt.passes.frontends.load import load
from hilt.passes.frontends.tflite import importer
from hilt.passes.graph.host import HostRunner, to_proto
from support.tflite_files import Graph

RNG = np.random.default_rng(0)
IMAGE = (2, 7, 9, 4)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


class Fed:
    """An operand that is an input of the model, where a plain array is a constant."""

    def __init__(self, array):
        self.array = array


def normal(*shape):
    return RNG.normal(0, 1, shape).astype(np.float32)


def x(*shape):
    return Fed(3 * normal(*(shape or IMAGE)))


def positive(*shape):
    return Fed(np.abs(x(*shape).array) + 0.1)


def whole(low, high, *shape, dtype=np.int32):
    return Fed(RNG.integers(low, high, shape).astype(dtype))


def flags(*shape):
    return whole(0, 2, *shape, dtype=bool)


def state(*shape):
    return {"shape": shape, "isVariable": True}


def weights(*shape, axis=None):
    scale = RNG.uniform(0.005, 0.02, () if axis is None else shape[axis])
    return {"array": RNG.integers(-127, 128, shape, np.int8), "scale": scale, "axis": axis or 0}


def case(op, *operands, types=("float32",), **options):
    return pytest.param(op, operands, types, options, id=op)


def window(options, padding, **more):
    return {"options": options, "padding": padding, "strideH": 2, "strideW": 3, **more}


def lstm(time_major, cifg=False, extras=False, matrix=lambda *shape: normal(*shape) / 2):
    batch, cells, size = (5 if time_major else 2), 4, (6 if extras else 4)

    def gates(make, count=4):
        return [None if cifg else make(), *(make() for _ in range(count - 1))]

    return case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        x(2, 5, 3),
        *gates(lambda: matrix(cells, 3)),
        *gates(lambda: matrix(cells, size)),
        *(gates(lambda: normal(cells), 3) if extras else [None] * 3),
        *gates(lambda: normal(cells)),
        *([normal(size, cells), normal(size)] if extras else [None] * 2),
        state(batch, size),
        state(batch, cells),
        *[None] * 4,
        options="UnidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        timeMajor=time_major,
        cellClip=0.8,
        projClip=0.9,
    )


def strided(begin, end, strides, **masks):
    return case("STRIDED_SLICE", x(), begin, end, strides, options="StridedSlice", **masks)


BOOL, INT = {"types": ["bool"]}, {"types": ["int32"]}
UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"""
CASES = [
    *(case(op, x()) for op in UNARY.split()),
    *(case(op, positive()) for op in ("LOG", "SQRT", "RSQRT")),
    *(
        case(op, x(), x(7, 1, 4), options=op.title(), fusedActivationFunction=activation)
        for op, activation in itertools.product(("ADD", "SUB", "MUL", "DIV"), (0, RELU, RELU_N1_TO_1, RELU6))
    ),
    *(
        case(op, x(), x(9, 1))
        for op in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")
    ),
    *(
        case(op, whole(-20, 20, 5, 4), [3, -4, 5, -2], **INT, **options)
        for op, options in (("FLOOR_DIV", {}), ("FLOOR_MOD", {}), ("DIV", {"options": "Div"}))
    ),
    case("POW", positive(), normal(4)),
    case("ADD_N", x(), x(), x()),
    case("PRELU", x(), normal(1, 1, 4)),
    case("LEAKY_RELU", x(), options="LeakyRelu", alpha=0.3),
    *(case("GELU", x(), options="Gelu", approximate=flag) for flag in (False, True)),
    *(
        case(op, whole(0, 3, 5, 4, dtype="f4"), whole(0, 3, 4, dtype="f4"), **BOOL)
        for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *(case(op, flags(5, 4), flags(4), **BOOL) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", flags(5, 4), **BOOL),
    *(case("SELECT", flags(*shape), x(5, 4), x(5, 4)) for shape in ((5,), (5, 4))),
    case("SELECT_V2", flags(4), x(5, 4), x(5, 1)),
    case("CAST", x(), **INT),
    case("CAST", flags(5, 4)),
    *(
        each
        for padding in (SAME, VALID)
        for each in (
            case("CONV_2D", x(), normal(5, 3, 2, 4), normal(5), **window("Conv2D", padding)),
            case(
                "CONV_2D", x(), normal(6, 2, 3, 2), normal(6), **window("Conv2D", padding, dilationHFactor=3)
            ),
            case(
                "DEPTHWISE_CONV_2D",
                *(x(), normal(1, 2, 3, 8), normal(8)),
                **window("DepthwiseConv2D", padding, dilationWFactor=2, fusedActivationFunction=RELU6),
            ),
            case(
                "CONV_3D",
                x(1, 6, 7, 9, 4),
                normal(1, 2, 3, 4, 5),
                normal(5),
                **window("Conv3D", padding, strideD=4),
            ),
            *(
                case(
                    op,
                    x(),
                    **window("Pool2D", padding, filterHeight=4, filterWidth=5, fusedActivationFunction=RELU),
                )
                for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
            ),
        )
    ),
    *(
        case(
            "TRANSPOSE_CONV",
            [2, *size, 5],
            normal(5, *kernel, 4),
            x(),
            normal(5),
            **window("TransposeConv", padding),
        )
        for padding, kernel, size in (
            (SAME, (3, 6), (14, 27)),
            (SAME, (3, 6), (13, 25)),
            (SAME, (1, 2), (14, 27)),
            (VALID, (3, 6), (15, 30)),
            (VALID, (3, 6), (16, 32)),
        )
    ),
    case(
        "TRANSPOSE_CONV",
        *(Fed(np.int32([2, 14, 27, 5])), weights(5, 3, 6, 4, axis=0), x()),
        **window("TransposeConv", SAME, fusedActivationFunction=RELU),
    ),
    *(
        case("CONV_2D", x(), weights(5, 3, 2, 4, axis=axis), normal(5), **window("Conv2D", SAME))
        for axis in (None, 0)
    ),
    case("DEPTHWISE_CONV_2D", x(), weights(1, 2, 3, 4, axis=3), normal(4), **window("DepthwiseConv2D", SAME)),
    case("FULLY_CONNECTED", x(), normal(5, 36), None, options="FullyConnected", fusedActivationFunction=RELU),
    case(
        "FULLY_CONNECTED", x(), weights(5, 4, axis=0), normal(5), options="FullyConnected", keepNumDims=True
    ),
    case("FULLY_CONNECTED", x(3, 4), x(5, 4), x(5), options="FullyConnected"),
    case("BATCH_MATMUL", x(), x(7, 4, 5), options="BatchMatMul"),
    case("BATCH_MATMUL", x(), weights(5, 9), options="BatchMatMul", adjX=True, adjY=True),
    case("DEQUANTIZE", normal(3, 5).astype(np.float16)),
    case("DEQUANTIZE", {**weights(3, 5, axis=1), "zero_point": 7}),
    case(
        "DEQUANTIZE", {"array": np.uint8([0x8F, 0x27, 0xA0]), "shape": (2, 3), "dtype": "int4", "scale": 0.5}
    ),
    *(
        case(op, x(), axes, options="Reducer", keepDims=keep)
        for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        for axes, keep in (([1, -1, 3], True), ([2], False))
    ),
    *(case(op, flags(9, 2), [1], options="Reducer", **BOOL) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    case("ARG_MAX", whole(0, 3, 5, 7, dtype="f4"), [-1], options="ArgMax", outputType=2, **INT),
    case("ARG_MIN", x(), [1], options="ArgMin", outputType=4, types=["int64"]),
    case("TOPK_V2", x(), np.int32(3), types=["float32", "int32"]),
    case("CUMSUM", x(), np.int32(-2), options="Cumsum", exclusive=True, reverse=True),
    *(case("SOFTMAX", x(), options="Softmax", beta=beta) for beta in (1, 0.3)),
    case("L2_NORMALIZATION", Fed(normal(3, 5) * np.float32([[1], [0], [1e-7]])), options="L2Norm"),
    *(
        case(op, x(), size, options=op.title().replace("_", ""), alignCorners=align, halfPixelCenters=half)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for align, half in ((False, False), (True, False), (False, True))
        for size in ([14, 27], [13, 6], [1, 5])
    ),
    case("SHAPE", x(), options="Shape", outType=2, **INT),
    case("RANK", x(), **INT),
    case("RANGE", np.float32(1), np.float32(-4), np.float32(-1.5)),
    case("FILL", [3, 5], Fed(normal())),
    case("BROADCAST_TO", x(3, 1), [2, 3, 5]),
    case("RESHAPE", x(), [14, -1, 3]),
    case("RESHAPE", x(), options="Reshape", newShape=[-1, 6]),
    *(case("SQUEEZE", x(1, 3, 1, 5), options="Squeeze", squeezeDims=axes) for axes in ([-2], None)),
    case("EXPAND_DIMS", x(), [-2]),
    case("TRANSPOSE", x(), [2, 0, 3, 1]),
    case("TILE", x(2, 5), [3, 2]),
    case("CONCATENATION", x(), x(2, 7, 3, 4), options="Concatenation", axis=-2),
    case("PACK", x(3, 5), x(3, 5), options="Pack", valuesCount=2, axis=-2),
    case("UNPACK", x(), options="Unpack", num=4, axis=-1, types=["float32"] * 4),
    case("SPLIT", np.int32(2), x(), options="Split", numSplits=3, types=["float32"] * 3),
    case("SPLIT_V", x(), [2, -1, 1], np.int32(-3), options="SplitV", numSplits=3, types=["float32"] * 3),
    case("SLICE", x(), [1, 2, 0, 1], [1, -1, 5, 2]),
    strided([0, -6, 1, 0], [2, 99, -2, 3], [1, 2, 3, 1]),
    strided([1, 5, 7, 1], [0, 2, 1, 2], [1, -2, -1, -1], beginMask=0b0100, endMask=0b1011),
    strided([1, -1, 2, 0], [2, 0, 8, 4], [1, 1, 1, 1], shrinkAxisMask=0b0011),
    strided([1, 0, 1], [2, 0, 3], [1, 1, 1], ellipsisMask=0b010),
    strided([0, 0, 2], [2, 0, 5], [1, 1, 1], newAxisMask=0b010),
    strided([0, 2, 1, 1], [2, 3, 5, 2], [1, 1, 1, 1], offset=True),
    case("REVERSE_V2", x(), [1, 2]),
    case("PAD", x(), [[0, 1], [2, 3], [4, 0], [1, 2]]),
    case("PADV2", x(3, 5), [[0, 1], [2, 3]], np.float32([1.5])),
    *(
        case("MIRROR_PAD", x(), [[0, 0], [2, 3], [4, 0], [1, 2]], options="MirrorPad", mode=mode)
        for mode in (0, 1)
    ),
    case("GATHER", x(), whole(0, 9, 3, 5), options="Gather", axis=-2),
    case("GATHER", x(), whole(0, 7, 2, 5), options="Gather", axis=1, batchDims=1),
    case("GATHER_ND", x(), whole(0, 2, 5, 3)),
    *(case("EMBEDDING_LOOKUP", whole(0, 9, 5), table) for table in (normal(9, 4), weights(9, 4, axis=0))),
    *(
        case(
            "ONE_HOT",
            whole(-1, 6, 3, 4),
            np.int32(5),
            np.float32(2),
            np.float32(-1),
            options="OneHot",
            axis=axis,
        )
        for axis in (-1, 1)
    ),
    case("DEPTH_TO_SPACE", x(1, 3, 5, 8), options="DepthToSpace", blockSize=2),
    case("SPACE_TO_DEPTH", x(1, 4, 6, 3), options="SpaceToDepth", blockSize=2),
    case("SPACE_TO_BATCH_ND", x(), [2, 3], [[1, 2], [3, 0]]),
    case("SPACE_TO_BATCH_ND", x(2, 7, 4), [3], [[0, 2]]),
    case("BATCH_TO_SPACE_ND", x(12, 5, 7, 4), [2, 3], [[1, 2], [3, 0]]),
    lstm(time_major=False),
    lstm(time_major=False, matrix=weights),
    lstm(time_major=True, extras=True),
    lstm(time_major=False, cifg=True, extras=True),
    case(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        *(x(2, 5, 3), normal(4, 3), normal(4, 4), normal(4), state(2, 4)),
        options="SequenceRNN",
        fusedActivationFunction=TANH,
    ),
]


def write_case(folder, op, operands, types, options):
    """The file and its inputs."""
    g = Graph()

    def tensor(operand):
        if isinstance(operand, Fed):
            return g.input(operand.array.shape, operand.array.dtype)
        if isinstance(operand, dict):
            return g.constant(**operand) if "array" in operand else g.tensor(**operand)
        return operand

    outputs = g.op(op, *map(tensor, operands), out=[g.tensor(dtype=dtype) for dtype in types], **options)
    # A model without any float tensor would be deployed as it is.
    outputs = [*outputs, g.op("NEG", g.input([3]))]
    inputs = [operand.array for operand in operands if isinstance(operand, Fed)]
    return g.returns(*outputs).save(folder), [*inputs, np.float32([1, 2, 3])]


def assert_agrees(path, *inputs):
    source = load(path)
    model = source.import_graph(inputs)
    onnx.checker.check_model(to_proto(model), full_check=True)
    for actual, expected in zip(HostRunner(model).run(inputs), source.run(inputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return [node.op_type for node in model.graph]


@pytest.mark.parametrize(("op", "operands", "types", "options"), CASES)
def test_op(tmp_path, op, operands, types, options):
    path, inputs = write_case(tmp_path, op, operands, types, options)
    assert_agrees(path, *inputs)


def test_every_mapping_has_a_case():
    tested_elsewhere = {"QUANTIZE", "STABLEHLO_COMPOSITE", "WHILE"}
    assert {each.id for each in CASES} == importer.MAPPINGS.keys() - tested_elsewhere


def test_random_strided_slices(tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(60):
        begin, end = rng.integers(-9, 10, (2, 4)).tolist()
        masks = {name: int(rng.integers(16) | rng.integers(16)) for name in ("beginMask", "endMask")}
        path, inputs = write_case(
            tmp_path, *strided(begin, end, rng.choice([-2, -1, 1, 3], 4).tolist(), **masks).values
        )
        assert_agrees(path, *inputs)


@pytest.mark.parametrize(
    ("name", "stated_epsilon", "added", "fused"),
    [
        ("odml.rms_norm", 1e-3, 0, True),
        ("odml.rms_norm", 1e-3, 1, False),
        ("odml.rms_norm", 1e-6, 0, False),
        ("my.norm", 1e-3, 0, False),
    ],
)
def test_composite_means_its_decomposition(tmp_path, name, stated_epsilon, added, fused):
    g = Graph()
    body = Graph(g)
    value, gamma = body.input((2, 3, 5)), body.input([5])
    mean = body.op("MEAN", body.op("SQUARE", value), [2], options="Reducer", keepDims=True)
    factor = body.op("RSQRT", body.op("ADD", mean, np.float32(1e-3), options="Add"))
    gamma = body.op("ADD", gamma, np.float32(added), options="Add")
    normed = body.op("MUL", value, factor, options="Mul")
    body.returns(body.op("MUL", normed, gamma, out=body.tensor((2, 3, 5)), options="Mul"))
    y = g.op(
        "STABLEHLO_COMPOSITE",
        *(g.input((2, 3, 5)), normal(5)),
        out=g.tensor((2, 3, 5)),
        options="StableHLOComposite",
        decompositionSubgraphIndex=body.number,
        compositeAttributes=list(flexbuffers.Dumps({"epsilon": stated_epsilon})),
    )
    g.graph.operators[0].builtinOptions2.name = name
    ops = assert_agrees(g.returns(y).save(tmp_path), normal(2, 3, 5) / 10)
    assert (ops == ["RMSNormalization"]) == fused


def test_counted_loop_is_unrolled(tmp_path):
    g = Graph()
    condition, body = Graph(g), Graph(g)
    (count, _), (step, value) = ((each.input((), "int32"), each.input((2, 5))) for each in (condition, body))
    condition.returns(condition.op("LESS", count, np.int32(3), out=condition.tensor((), "bool")))
    step = body.op("ADD", step, np.int32(1), out=body.tensor((), "int32"), options="Add")
    body.returns(step, body.op("SIN", value, out=body.tensor((2, 5))))
    results = [g.tensor((), "int32"), g.tensor((2, 5))]
    g.op(
        "WHILE",
        np.int32(0),
        g.input((2, 5)),
        out=results,
        options="While",
        condSubgraphIndex=1,
        bodySubgraphIndex=2,
    )
    assert assert_agrees(g.returns(results[1]).save(tmp_path), normal(2, 5)) == ["Sin"] * 3


def test_dynamic_batch_and_computed_shapes(tmp_path):
    g = Graph()
    value = g.input((1, 3, 4), shapeSignature=[-1, 3, 4])
    shape = g.op("SHAPE", value, out=g.tensor([3], "int32"), options="Shape", outType=2)
    batch = g.op(
        "STRIDED_SLICE",
        shape,
        [0],
        [1],
        [1],
        out=g.tensor((), "int32"),
        options="StridedSlice",
        shrinkAxisMask=1,
    )
    flat = g.op("PACK", batch, np.int32(12), out=g.tensor([2], "int32"), options="Pack", valuesCount=2)
    path = g.returns(g.op("RESHAPE", value, flat), value).save(tmp_path)
    assert load(path).inputs[0].shape == (None, 3, 4)
    assert_agrees(path, normal(5, 3, 4))


def test_quantized_input_of_a_float_model(tmp_path):
    g = Graph()
    y = g.op("TANH", g.op("DEQUANTIZE", g.input((3, 5), "uint8", 0.01, 120)))
    assert_agrees(g.returns(y).save(tmp_path), whole(0, 256, 3, 5, dtype=np.uint8).array)
