"""Specialise a graph to its inputs: their shapes, and the values of those that give shapes or axes."""

from collections.abc import Sequence

import onnx_ir as ir

from .builder import add_constant
from .graph import ancestors, bodies_of, op_name, optional_input
from .program import Array

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# By op, the inputs whose values decide a shape, an axis or a mode.
_STATIC_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "OneHot"), (1,)),
    **dict.fromkeys(("Reshape", "Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"), (1,)),
    "Col2Im": (1, 2),
    "Dropout": (2,),
    "Loop": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}

# A longer input is data. Folding it away would leave the device nothing to compute.
_LONGEST_PARAMETER = 16


def fix_inputs(model: ir.Model, inputs: Sequence[Array]) -> None:
    graph = model.graph
    needed = [
        value
        for node in ir.traversal.RecursiveGraphIterator(graph)
        for index in _STATIC_INPUTS.get(op_name(node), ())
        if (value := optional_input(node, index))
    ]
    static = _sources(needed)
    for value, array in zip(graph.inputs, inputs, strict=True):
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        if array.size == 0 or (value in static and array.ndim <= 1 and array.size <= _LONGEST_PARAMETER):
            value.replace_all_uses_with(add_constant(graph, array))


def _sources(values: list[ir.Value]) -> set[ir.Value]:
    """`values` and all whose contents they depend on, through the bodies of branches and loops too."""
    found: set[ir.Value] = set()
    while values:
        new = ancestors(values, stop_at=("Shape", "Size")) - found
        found |= new
        bodies = [body for value in new if (node := value.producer()) for body in bodies_of(node)]
        values = [value for body in bodies for value in body.outputs]
    return found
