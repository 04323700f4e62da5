"""Specialise a graph to its inputs: their shapes, and the values of those that give shapes or axes."""

from collections.abc import Sequence, Set

import onnx_ir as ir

from hilt.passes.base.program import Array
from hilt.passes.graph.builder import add_constant, fresh_name
from hilt.passes.graph.helpers import ancestors, bodies_of, is_float, op_name, operands, optional_input
from hilt.passes.graph.primitives import MOVEMENT

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# By op, the inputs whose values decide a shape, an axis or a mode.
_STATIC_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "OneHot"), (1,)),
    **dict.fromkeys(("Reshape", "Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"), (1,)),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "Dropout": (2,),
    "Loop": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}

_FIXES_BRANCHES = "hilt.fixes_branches"
_SHAPE_READERS = ("Shape", "Size")
_Use = tuple[ir.Node, int]

# A longer input is data. Folding it away would leave the device nothing to compute.
_LONGEST_PARAMETER = 16

# What models work their shapes and scales out with. Any other op, such as ArgMax, is a sign of data.
_SHAPE_ARITHMETIC = MOVEMENT | {
    *("Abs", "Add", "Cast", "CastLike", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg"),
    *("Pow", "Reciprocal", "ReduceProd", "Relu", "Round", "Sqrt", "Sub", *_SHAPE_READERS),
    *("ConstantOfShape", "Expand", "Flatten", "Range", "Split", "Squeeze", "Unsqueeze"),
}


def fix_inputs(model: ir.Model, inputs: Sequence[Array]) -> None:
    """An input's value is fixed only where it gives a shape. Its other readers still get it at run time.

    Such an input has `meta["folded"]` set.
    """
    graph = model.graph
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    for value, array in arrays.items():
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        if array.size == 0:
            value.replace_all_uses_with(add_constant(graph, array))
    short = {value: x for value, x in arrays.items() if _is_short(x)}
    if short:
        uses, static = _static_uses(graph, short.keys())
        parameters = _parameters(graph, short, uses, static)
        for value in parameters:
            value.meta["folded"] = True
        _fix(graph, {value: add_constant(graph, short[value]) for value in parameters}, uses, static)


def has_branch_on_input(model: ir.Model, inputs: Sequence[Array]) -> bool:
    """Whether an If of an imported graph has a condition that short inputs alone decide."""
    arrays = dict(zip(model.graph.inputs, inputs, strict=True))
    return bool(_branches_on({value for value, x in arrays.items() if _is_short(x)}, model.graph))


def fix_branches(model: ir.Model) -> None:
    """Have `fix_inputs` fix such conditions too, so that only the branch that is taken counts."""
    model.graph.metadata_props[_FIXES_BRANCHES] = "true"


def _branches_on(short: Set[ir.Value], graph: ir.Graph) -> list[ir.Node]:
    branches = (node for node in graph.all_nodes() if op_name(node) == "If")
    inputs = set(graph.inputs)
    return [node for node in branches if set() < _sources(operands(node)) & inputs <= short]


def _is_short(array: Array) -> bool:
    return array.ndim <= 1 and 0 < array.size <= _LONGEST_PARAMETER


def _shape_uses(graph: ir.Graph, short: Set[ir.Value]) -> set[_Use]:
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    uses = {(n, i) for n in nodes for i in _STATIC_INPUTS.get(op_name(n), ()) if optional_input(n, i)}
    branches = _branches_on(short, graph) if _FIXES_BRANCHES in graph.metadata_props else ()
    return uses | {(node, 0) for node in branches}


def _static_uses(graph: ir.Graph, short: Set[ir.Value]) -> tuple[set[_Use], set[ir.Value]]:
    """The uses that need a constant, and all the values that those are computed from."""
    nodes, uses = list(ir.traversal.RecursiveGraphIterator(graph)), _shape_uses(graph, short)
    loops = {node: bodies_of(node)[0] for node in nodes if op_name(node) == "Loop"}
    needed = [*_values(uses), *(body.outputs[0] for loop, body in loops.items() if optional_input(loop, 1))]
    static: set[ir.Value] = set()
    while needed:
        static |= _sources(needed)
        # What a loop carries from step to step, such as a counter.
        carried = [
            (loop, i) for loop, body in loops.items() for i, x in enumerate(body.inputs) if x in static
        ]
        new = {(loop, index) for loop, index in carried if index > 1} - uses
        needed = [*_values(new), *(loops[loop].outputs[index - 1] for loop, index in new)]
        uses |= new
    # Only the nodes of the main graph can have a second, constant, version.
    whole = [n for n in nodes if (n.graph is not graph or bodies_of(n)) and not static.isdisjoint(n.outputs)]
    return uses | {(node, index) for node in whole for index in range(len(node.inputs))}, static


def _parameters(
    graph: ir.Graph, short: dict[ir.Value, Array], uses: set[_Use], static: set[ir.Value]
) -> list[ir.Value]:
    """The inputs that give shapes, as opposed to data that a shape depends on."""
    makers = {node for value in static if (node := value.producer())}
    analysed = _sources(
        [x for node in makers if op_name(node) not in _SHAPE_ARITHMETIC for x in operands(node)]
    )
    loop_uses = {(node, index) for node, index in uses if op_name(node) == "Loop"}
    in_bodies = [body.outputs[0] for node, index in loop_uses if index == 1 for body in bodies_of(node)]
    stopping = _sources([*_values(loop_uses), *in_bodies])
    carried = _sources(_values({(node, index) for node, index in loop_uses if index > 1}))
    has_work_left = _reaches_an_output(graph, uses)

    def is_parameter(value: ir.Value, is_vector: bool) -> bool:
        # Floats with two of these signs are data. Integers with them may still be lengths or counts.
        signs_of_data = is_vector + (value in analysed) + (value in stopping)
        if (is_float(value) and signs_of_data > 1) or (is_vector and value in carried):
            return False
        return has_work_left or value not in analysed

    direct = _sources(_values(_shape_uses(graph, short.keys())))
    return [value for value, x in short.items() if value in direct and is_parameter(value, x.size > 1)]


def _reaches_an_output(graph: ir.Graph, static_uses: set[_Use]) -> bool:
    """Whether the contents of any input do, other than as a shape."""
    reached = set(graph.inputs)
    for node in graph:
        steps = [step for step in _with_inner_nodes(node) if op_name(step) not in _SHAPE_READERS]
        if any(x in reached and (s, i) not in static_uses for s in steps for i, x in enumerate(s.inputs)):
            reached.update(node.outputs)
    return not reached.isdisjoint(graph.outputs)


def _fix(graph: ir.Graph, fixed: dict[ir.Value, ir.Value], uses: set[_Use], static: set[ir.Value]) -> None:
    """`fixed` gains a version of each static value that is computed from the constants in it."""
    for node in list(graph) if fixed else ():
        is_affected = not fixed.keys().isdisjoint(node.inputs) and op_name(node) not in _SHAPE_READERS
        for step in _with_inner_nodes(node):
            for index, value in enumerate(step.inputs):
                if value in fixed and (step, index) in uses:
                    step.replace_input_with(index, fixed[value])
        if is_affected and not static.isdisjoint(node.outputs) and not bodies_of(node):
            twin = ir.Node(
                node.domain,
                node.op_type,
                [value and fixed.get(value, value) for value in node.inputs],
                node.attributes.values(),
                outputs=[ir.Value(name=fresh_name(graph)) for _ in node.outputs],
                name=fresh_name(graph),
                metadata_props=dict(node.metadata_props),
            )
            graph.insert_before(node, twin)
            fixed.update(zip(node.outputs, twin.outputs, strict=True))


def _with_inner_nodes(node: ir.Node) -> list[ir.Node]:
    return [node, *(step for body in bodies_of(node) for step in ir.traversal.RecursiveGraphIterator(body))]


def _values(uses: set[_Use]) -> list[ir.Value]:
    return [value for node, index in uses if (value := node.inputs[index])]


def _sources(values: list[ir.Value]) -> set[ir.Value]:
    """`values` and all whose contents they depend on, through the bodies of branches and loops too."""
    found: set[ir.Value] = set()
    while values:
        new = ancestors(values, stop_at=_SHAPE_READERS) - found
        found |= new
        bodies = [body for value in new if (node := value.producer()) for body in bodies_of(node)]
        values = [value for body in bodies for value in body.outputs]
    return found
