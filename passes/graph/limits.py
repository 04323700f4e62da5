"""How much a model may ask for. A file of a few bytes can ask for more than any machine has.

Each limit is checked from shapes and parameters, before the work starts. docs/models.md lists the main ones.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..base.errors import Refused
from .helpers import bodies_of, is_static, op_name, operands, optional_input, produced_by, shape_of
from .validity import WEIGHT_PLACES, Invalid, known_input

MAX_ELEMENTS = 2**28
"""The most values in one tensor."""

MAX_NODES = 100_000
"""That inlining functions, or unrolling loops, may add."""

MAX_HOST_NODES = 10_000_000
"""That the host may run for one loop, counting each step's."""

MAX_PICKED_AXIS = 2**22
"""The length of an axis whose every position is worked out on the host, as for a Resize."""

MAX_PRODUCTS = 2**40
MAX_POOL_READS = 2**36
MAX_OVERSIZED_WINDOW = 2**16
"""The values in a window that has more of them than its input."""

MAX_EMPTY_PADDING = 64
"""The padding of a pool beyond its window's reach."""

MAX_PHASES = 2**14
"""The product of a transposed convolution's strides."""

MAX_TAPS = 4096
"""Of an LRN, and of a pool along an axis that is shorter than that. Each may become a node."""

MAX_GROUPS = 2**14
"""Of a convolution that is not depthwise. Each becomes a node."""

_POOLS = ("AveragePool", "LpPool", "MaxPool", "QLinearAveragePool")
# By op, the inputs that hold lengths of its output.
_LENGTH_PLACES = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "DFT", "Expand", "OneHot", "Reshape", "Tile"), (1,)),
    "Col2Im": (1, 2),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Resize": (3,),
}


class TooLarge(Refused):
    """Over a limit, which holds for the host too."""

    CURE = "These limits hold on every target; test a smaller model, or a part of this one."


def check_request(node: ir.Node) -> None:
    """Before shape inference, whose 64-bit products wrap, and which leaves some outputs' sizes open."""
    op = op_name(node)
    for place in _LENGTH_PLACES.get(op, ()):
        if (lengths := known_input(node, place)) is not None and lengths.dtype.kind in "iuf":
            _check_count(math.prod(max(length, 1) for length in lengths.ravel()[:64].tolist()))
    if op == "Pad" and (pads := known_input(node, 1)) is not None:
        _check_count(max(map(abs, pads.ravel().tolist()), default=0))
    elif op == "Range":
        numbers = [
            each.item() for n in range(3) if (each := known_input(node, n)) is not None and each.size == 1
        ]
        if len(numbers) == 3:
            _check_count((numbers[1] - numbers[0]) / numbers[2])
    elif op == "Resize" and (scales := known_input(node, 2)) is not None:
        _check_count(scales.max(initial=0))
    elif op == "LRN" and node.attributes.get_int("size", 0) > MAX_TAPS:
        raise TooLarge(f"its size is over the limit of {MAX_TAPS:,}")
    elif op in ("If", "Loop", "Scan"):
        _check_steps(node)


def check_shape(shape: Sequence[int], role: str = "output") -> None:
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise TooLarge(f"its {role} of shape {list(shape)} has over {MAX_ELEMENTS:,} values")


def check_picked_axis(old: int, new: int) -> None:
    if new != old and new > MAX_PICKED_AXIS:
        raise TooLarge(f"it makes an axis of {new:,} positions, and the limit is {MAX_PICKED_AXIS:,}")


def check_work(node: ir.Node) -> None:
    """Of a node whose shapes are known."""
    op, inputs, result = node.op_type, operands(node), shape_of(node.outputs[0])
    if op == "Resize" or (op == "Pad" and node.attributes.get_string("mode", "constant") != "constant"):
        for old, new in zip(shape_of(inputs[0]), result, strict=False):
            check_picked_axis(old, new)
    elif op in ("MatMul", "MatMulInteger", "QLinearMatMul"):
        _check_operations(math.prod(result) * math.prod(shape_of(inputs[0])[-1:]), MAX_PRODUCTS)
    elif op == "Gemm":
        _check_operations(math.prod(shape_of(inputs[0])) * result[-1], MAX_PRODUCTS)
    elif op == "RoiAlign":
        _check_operations(
            math.prod(result) * node.attributes.get_int("sampling_ratio", 0) ** 2, MAX_POOL_READS
        )
    elif node.domain == "" and op in WEIGHT_PLACES:
        weights = shape_of(inputs[WEIGHT_PLACES[op]])
        places = shape_of(inputs[0]) if op == "ConvTranspose" else result
        _check_operations(math.prod(places) * math.prod(weights[1:]), MAX_PRODUCTS)
        _check_window(node, weights[2:])
        if MAX_GROUPS < node.attributes.get_int("group", 1) < math.prod(shape_of(inputs[0])[1:2]):
            raise TooLarge(f"its groups are over the limit of {MAX_GROUPS:,}")
    elif node.domain != "hilt" and op in _POOLS:
        kernel = node.attributes.get_ints("kernel_shape", ())
        _check_window(node, kernel)
        if any(
            taps > max(size, MAX_TAPS) for taps, size in zip(kernel, shape_of(inputs[0])[2:], strict=False)
        ):
            raise TooLarge(
                f"its window is longer than its input, and over the limit of {MAX_TAPS:,} for that"
            )
        _check_operations(math.prod(result) * math.prod(kernel), MAX_POOL_READS)


def _check_count(count: float) -> None:
    if count > MAX_ELEMENTS:
        raise TooLarge(f"what it asks for has over {MAX_ELEMENTS:,} values")


def _check_operations(count: int, limit: int) -> None:
    if count > limit:
        raise TooLarge(f"it takes {count:,} operations, and the limit is {limit:,}")


def _check_window(node: ir.Node, kernel: Sequence[int]) -> None:
    shape = shape_of(operands(node)[0])
    if math.prod(kernel) > max(math.prod(shape[2:]), MAX_OVERSIZED_WINDOW):
        raise TooLarge(
            f"its window of {list(kernel)} is larger than its input of {list(shape[2:])}, "
            f"and over the limit of {MAX_OVERSIZED_WINDOW:,} values for such a window"
        )
    rank = len(kernel)
    strides, dilations, pads = (
        np.resize(node.attributes.get_ints(name, ()) or default, length).tolist()
        for name, default, length in (("strides", 1, rank), ("dilations", 1, rank), ("pads", 0, 2 * rank))
    )
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    padded = [max(n + sum(pads[axis::rank]), reaches[axis]) for axis, n in enumerate(shape[2 : 2 + rank])]
    check_shape([*shape[:2], *padded], "padded input")
    if node.op_type == "ConvTranspose" and math.prod(strides) > MAX_PHASES:
        raise TooLarge(f"the product of its strides is over the limit of {MAX_PHASES:,}")
    beyond = max((pad - reach for pad, reach in zip(pads, reaches * 2, strict=True)), default=0)
    if node.op_type in _POOLS and beyond > MAX_EMPTY_PADDING:
        raise TooLarge(f"its padding exceeds its window by {beyond:,}, and the limit is {MAX_EMPTY_PADDING}")


def _check_steps(node: ir.Node) -> None:
    count = _fewest_nodes(node)
    if count == math.inf:
        raise Invalid("it holds a loop that never ends")
    if count > MAX_HOST_NODES:
        raise TooLarge(f"its loops run over {MAX_HOST_NODES:,} nodes")
    if count > MAX_NODES:
        raise Refused(f"written out, its loops have over {MAX_NODES:,} nodes")


def _fewest_nodes(node: ir.Node) -> float:
    """How many run for `node` at least, as far as its constants tell. A step counts even if it is empty."""
    counts = [max(1, sum(map(_fewest_nodes, body))) for body in bodies_of(node)]
    match op_name(node), counts:
        case "If", [_, _]:
            if (condition := known_input(node, 0)) is None:
                return min(counts)
            taken = node.attributes["then_branch" if condition.any() else "else_branch"].value
            return counts[bodies_of(node).index(taken)]
        case "Loop", [count] if _ignores_condition(node):
            if optional_input(node, 0) is None:
                return math.inf
            steps = known_input(node, 0)
            return count * int(steps.max()) if steps is not None and steps.max(initial=0) > 0 else 1
        case "Scan", [count] if (scanned := optional_input(node, len(node.inputs) - 1)) and is_static(
            scanned
        ):
            axis = (node.attributes.get_ints("scan_input_axes") or [0])[-1]
            return count * max(1, math.prod(shape_of(scanned)[axis:][:1]))
    return 1


def _ignores_condition(loop: ir.Node) -> bool:
    """Whether only its count can end it: it has no condition, or one that starts true and stays so."""
    if optional_input(loop, 1) is None:
        return True
    (body,), first = bodies_of(loop), known_input(loop, 1)
    if first is None or not first.all() or len(body.inputs) < 2 or not body.outputs:
        return False
    following = body.outputs[0]
    while identity := produced_by(following, "Identity"):
        following = operands(identity)[0]
    constant = ir.convenience.get_const_tensor(following)
    return following is body.inputs[1] or (constant is not None and bool(constant.numpy().all()))
