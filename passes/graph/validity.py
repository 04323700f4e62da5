"""Attributes and constants that no runtime may see.

ONNX's shape inference and ONNX Runtime run in the user's process. They divide by some of these numbers and
index or loop with others, without looking at them first.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ..base.errors import InputError, Refused
from ..base.program import Array
from .helpers import ancestors, is_static, op_name, operands, optional_input, shape_of


class Invalid(Refused):
    """The model is at fault, so the host must not run the node either."""


MAX_PARAMETER = 2**24
"""Of a count or a length. Products of two such stay far within the 64 bits of native code."""

WEIGHT_PLACES = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "DeformConv": 1, "QLinearConv": 3}
"""Of each convolution, the input that holds its weights."""

_POSITIVE = """block_shape blocksize dilations group hidden_size kernel_shape kv_num_heads max_gram_length
    min_gram_length num_groups num_outputs num_scan_inputs output_height output_width pooled_shape q_num_heads
    sample_size size strides"""
_NOT_NEGATIVE = """batch_dims block_size max_skip_count ngram_counts ngram_indexes num_heads output_padding
    output_shape pads rotary_embedding_dim sampling_ratio"""
_AXES = "axes axis batch_axis perm scan_input_axes scan_output_axes time_axis"

# By an attribute's name, which means the same in every op of these domains.
_DOMAINS = ("", "com.microsoft")
_RANGES = {
    **dict.fromkeys(_POSITIVE.split(), (1, MAX_PARAMETER)),
    **dict.fromkeys(_NOT_NEGATIVE.split(), (0, MAX_PARAMETER)),
    **dict.fromkeys(_AXES.split(), (-64, 63)),  # inference keeps only their low 32 bits
    **dict.fromkeys(("antialias", "fmod", "interleaved", "keepdims", "layout"), (0, 1)),
    **dict.fromkeys(("dtype", "output_datatype", "to"), (1, int(max(ir.DataType)))),
}
_LOWEST_INT64 = np.iinfo(np.int64).min


def check_parameters(node: ir.Node) -> None:
    """Takes a node of any opset, whether or not its shapes are known."""
    if node.domain not in _DOMAINS:
        return
    for name, attribute in node.attributes.items():
        is_whole = attribute.type in (ir.AttributeType.INT, ir.AttributeType.INTS)
        if name in _RANGES and is_whole and node.op_type != "Pad":  # whose pads may crop
            low, high = _RANGES[name]
            numbers = attribute.value if isinstance(attribute.value, Sequence) else [attribute.value]
            for number in numbers:
                if not low <= number <= high:
                    raise Invalid(f"its `{name}` holds {number:,}, outside the range of {low} to {high:,}")
    if check := _CHECKS.get(op_name(node)):
        check(node)


def known_input(node: ir.Node, index: int) -> Array | None:
    """The numbers in an input that is an initializer, or the output of a Constant."""
    value = optional_input(node, index)
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None or tensor.dtype == ir.DataType.STRING else tensor.numpy()


def may_overflow_division(array: Array) -> bool:
    return bool(array.dtype == np.int64 and (array == _LOWEST_INT64).any())


def check_dividends(graph: ir.Graph, inputs: Sequence[Array]) -> None:
    """As `_division` does for constants."""
    pairs = zip(graph.inputs, inputs, strict=True)
    if suspects := [value for value, x in pairs if may_overflow_division(x)]:
        divisions = (node for node in graph.all_nodes() if op_name(node) in ("Div", "Mod"))
        sources = ancestors((operands(node)[0] for node in divisions), stop_at=("Shape", "Size"))
        if value := next((each for each in suspects if each in sources), None):
            raise InputError(
                f"input '{value.name}' holds {_LOWEST_INT64}, which overflows in the model's division; "
                "use values that fit 32 bits"
            )


def _convolution(node: ir.Node) -> None:
    x, weights = optional_input(node, 0), optional_input(node, WEIGHT_PLACES[node.op_type])
    ranks = [len(each.shape) for each in (x, weights) if each is not None and each.shape is not None]
    if len(set(ranks)) > 1 or min(ranks, default=3) < 3:
        raise Invalid("its input and its weights must have the same number of axes, 3 or more")


def _recurrent(node: ir.Node) -> None:
    x = optional_input(node, 0)
    if x is not None and is_static(x) and 0 in shape_of(x):
        raise Invalid(f"its input of shape {list(shape_of(x))} is empty")


def _division(node: ir.Node) -> None:
    divisor = known_input(node, 1)
    if divisor is not None and divisor.dtype.kind in "iu" and not divisor.all():
        raise Invalid("it divides integers by a constant that holds 0")
    if divisor is None or (divisor.dtype == np.int64 and (divisor == -1).any()):
        dividend = known_input(node, 0)
        if dividend is not None and dividend.dtype == np.int64 and (dividend == _LOWEST_INT64).any():
            raise Invalid(f"it divides {_LOWEST_INT64}, whose quotient by -1 overflows")


def _range(node: ir.Node) -> None:
    start, limit, delta = (known_input(node, index) for index in range(3))
    if delta is not None and not delta.all():
        raise Invalid("its step is 0")
    if any(each is not None and not np.isfinite(each).all() for each in (start, limit, delta)):
        raise Invalid("its start, limit or step is not finite")


def _slice(node: ir.Node) -> None:
    if (steps := known_input(node, 4)) is not None and not steps.all():
        raise Invalid("one of its steps is 0")


def _split(node: ir.Node) -> None:
    _at_least(0, 1, "split")(node)
    if node.attributes.get_int("num_outputs", len(node.outputs)) < len(node.outputs):
        raise Invalid(f"its `num_outputs` is less than its {len(node.outputs)} outputs")


def _resize(node: ir.Node) -> None:
    scales = known_input(node, 1 if len(node.inputs) == 2 else 2)
    if scales is not None and not all(0 < scale < math.inf for scale in scales.flat):
        raise Invalid("its scales must be above 0 and finite")
    _at_least(0, 3, "sizes")(node)


def _at_least(low: int, index: int, name: str) -> Callable[[ir.Node], None]:
    def check(node: ir.Node) -> None:
        if (numbers := known_input(node, index)) is not None and (numbers < low).any():
            raise Invalid(f"its `{name}` holds {numbers.min():,}, and must be {low} or more")

    return check


def _gather_elements(node: ir.Node) -> None:
    """ONNX's evaluator brings an index into range by subtracting the axis's length, again and again."""
    data, indices, axis = operands(node)[0], known_input(node, 1), node.attributes.get_int("axis", 0)
    if indices is not None and is_static(data):
        size = math.prod(shape_of(data)[axis:][:1])
        if (indices < -size).any() or (indices >= size).any():
            raise Invalid(f"an index lies outside its axis of {size}")


def _short_time_transform(node: ir.Node) -> None:
    _at_least(1, 1, "frame_step")(node)
    _at_least(1, 3, "frame_length")(node)
    window = optional_input(node, 2)
    if window is not None and window.shape is not None and (len(window.shape) != 1 or window.shape[0] == 0):
        raise Invalid("its window is not a vector of one or more values")


def _n_grams(node: ir.Node) -> None:
    pool = node.attributes.get_ints("pool_int64s") or node.attributes.get_strings("pool_strings") or ()
    lengths = np.diff([*node.attributes.get_ints("ngram_counts", ()), len(pool)])
    count = sum(length // words for words, length in enumerate(lengths, 1))
    if (lengths < 0).any() or count > len(node.attributes.get_ints("ngram_indexes", ())):
        raise Invalid("its `ngram_counts` do not match its pool and its `ngram_indexes`")
    if node.attributes.get_int("max_skip_count", 0) > 1024:  # ONNX's evaluator tries each in turn
        raise Invalid("its `max_skip_count` is over 1,024")


_CHECKS: dict[str, Callable[[ir.Node], None]] = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), _at_least(0, 0, "size")),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Div", "Mod"), _division),
    **dict.fromkeys(WEIGHT_PLACES, _convolution),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "AffineGrid": _at_least(0, 1, "size"),
    "CenterCropPad": _at_least(0, 1, "shape"),
    "Col2Im": _at_least(1, 2, "block_shape"),
    "ConstantOfShape": _at_least(0, 0, "shape"),
    "DFT": _at_least(1, 1, "dft_length"),
    "GatherElements": _gather_elements,
    "Range": _range,
    "Reshape": _at_least(-1, 1, "shape"),
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _at_least(0, 1, "split"),
    "STFT": _short_time_transform,
    "TfIdfVectorizer": _n_grams,
    "Tile": _at_least(0, 1, "repeats"),
    "TopK": _at_least(0, 1, "k"),
}
