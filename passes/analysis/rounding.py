"""How far rounding can move a graph's outputs, measured by running it with noise in every result."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..base.capabilities import ROUNDING_NOISE, Precision
from ..base.program import Array
from ..graph.builder import add_constant, fresh_name
from ..graph.helpers import dtype_of, is_float, is_static, op_name, shape_of
from ..graph.host import HostRunner
from ..graph.primitives import COMPARISONS, SELECTING

_TYPES: dict[ir.DataType | None, Precision] = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
_PAIRS, _PAIRS_FOR_JUMPS = 4, 16
"""Of runs. In one pair, both sides of a near tie get the same noise half of the time."""

_JUMPING = COMPARISONS | {"ArgMax", "ArgMin", "Ceil", "Floor", "Less", "LessOrEqual", "Round", "Sign", "TopK"}
_EXACT = SELECTING | {
    *("Abs", "Ceil", "Clip", "DepthToSpace", "Dropout", "Expand", "Flatten", "Floor", "GatherElements"),
    *("GatherND", "MaxPool", "Neg", "Relu", "Round", "Sign", "SpaceToDepth", "Split", "Squeeze", "Unsqueeze"),
}
_FROM_TERMS_NEAR_ONE = {
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Celu", "Cos", "Elu", "Erf", "Gelu", "HardSigmoid"),
    *("Log", "LogSoftmax", "Mish", "Selu", "Sigmoid", "Sin", "Sinh", "Softplus", "Swish"),
}
"""Runtimes compute these in ways such as exp(x) - 1, whose error does not shrink with the result."""

_ABSOLUTE_NOISE = 2.0**-23


def rounding_spread(model: ir.Model, inputs: Sequence[Array], precision: Precision) -> list[Array]:
    """For each value of each output, the furthest that the noise moves it. Changes the canonical `model`."""
    graph, relative = model.graph, ROUNDING_NOISE[precision]
    results = [value for node in graph if op_name(node) not in _EXACT for value in node.outputs]
    noisy = [value for value in (*graph.inputs, *results) if is_float(value) and is_static(value)]
    noisy = [value for value in noisy if value.uses()]
    pairs = _PAIRS_FOR_JUMPS if any(op_name(node) in _JUMPING for node in graph) else _PAIRS
    for value in noisy:
        _add_noise(graph, value, max(relative, ROUNDING_NOISE[_TYPES.get(value.dtype, "fp32")]))
    graph.sort()
    runner, rng = HostRunner(model), np.random.default_rng(0)

    def run(noise: Sequence[Array]) -> list[Array]:
        return [np.asarray(output, np.float64) for output in runner.run([*inputs, *noise])]

    still = run([np.zeros(shape_of(value), np.int8) for value in noisy])
    spread = [np.zeros(output.shape, np.float32) for output in still]
    for _ in range(pairs):
        signs = [np.asarray(2 * rng.integers(0, 2, shape_of(value), np.int8) - 1, np.int8) for value in noisy]
        # With the opposite noise too, a near tie is crossed on whichever side it lies.
        for moved in (run(signs), run([np.asarray(-each) for each in signs])):
            with np.errstate(invalid="ignore", over="ignore"):
                for most, before, after in zip(spread, still, moved, strict=True):
                    if after.shape == before.shape:
                        np.maximum(most, np.nan_to_num(np.abs(after - before), posinf=0), out=most)
    if has_quantizers(graph):
        # One tie that a quantizer breaks the other way moves all that follows, by steps and at random.
        return [np.full_like(each, each.max(initial=0)) for each in spread]
    return spread


def has_quantizers(graph: ir.Graph) -> bool:
    """ONNX's, or PaddlePaddle's."""
    return any(node.op_type in ("QuantizeLinear", "quantize", "requantize") for node in graph)


def is_quantized(graph: ir.Graph) -> bool:
    """Whether any of its weights or activations are."""
    names = ("quantize", "Quantize", "QLinear", "QGemm", "Integer", "NBits")
    return any(name in node.op_type for node in graph.all_nodes() for name in names)


def _add_noise(graph: ir.Graph, value: ir.Value, relative: float) -> None:
    """Its readers get `value + sign * size` instead, and the graph takes the signs as a new input."""

    def op(name: str, *inputs: ir.Value | float, **attributes: ir.DataType | None) -> ir.Value:
        values = [
            x if isinstance(x, ir.Value) else add_constant(graph, np.array(x, np.float32)) for x in inputs
        ]
        result = ir.Value(name=fresh_name(graph))
        graph.append(ir.node(name, values, attributes, outputs=[result], name=fresh_name(graph)))
        return result

    readers, producer = list(value.uses()), value.producer()
    graph.inputs.append(signs := ir.val(fresh_name(graph), ir.DataType.INT8, value.shape))
    x = op("Cast", value, to=ir.DataType.FLOAT)
    size = op("Mul", op("Abs", x), relative)
    stays = op("IsInf", x)
    if dtype_of(value).itemsize > 2:
        # A round number was exact, and a floor or a comparison may rightly depend on that.
        short = op("Cast", op("Cast", x, to=ir.DataType.BFLOAT16), to=ir.DataType.FLOAT)
        stays = op("Equal", x, short)
    size = op("Where", stays, 0.0, size)
    if producer and op_name(producer) in _FROM_TERMS_NEAR_ONE:
        size = op("Add", size, _ABSOLUTE_NOISE)
    moved = op(
        "Add", value, op("Cast", op("Mul", op("Cast", signs, to=ir.DataType.FLOAT), size), to=value.dtype)
    )
    for reader, index in readers:
        reader.replace_input_with(index, moved)
