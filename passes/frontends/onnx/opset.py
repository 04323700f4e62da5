"""Brings an ONNX graph to `OPSET`.

Most new versions of an operator only add types or optional attributes. `_CHANGES` lists the others.
onnx's own version converter is not used: it needs static shapes for the old broadcasting rules, drops
the nodes' metadata, and changes the results of Hardmax and Resize.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.graph.helpers import OPSET, op_name, shape_of
from hilt.passes.graph.provenance import refusal, set_source, source_of
from hilt.passes.graph.validity import WEIGHT_PLACES

_Change = Callable[[ir.Node], None]


class _Inconvertible(Exception):
    pass


def convert_opset(model: ir.Model) -> None:
    """Convert in place. Nodes of other domains are left alone."""
    version = model.opset_imports.get("", OPSET)
    if version > (newest := onnx.defs.onnx_opset_version()):
        reason = f"its opset is {version} and the installed onnx knows {newest}; export it at opset {OPSET}"
        raise UnsupportedModel("hilt", [Refusal("model", model.graph.name or "model", reason)])
    nodes = [node for node in ir.traversal.RecursiveGraphIterator(model.graph) if node.domain == ""]
    if any(version < _NEEDS_RANKS_BEFORE.get(node.op_type, 0) for node in nodes):
        _infer_ranks(model)

    refusals, changed = [], False
    for node in nodes:
        node.version = None
        set_source(node, *source_of(node))
        try:
            if version > OPSET and onnx.defs.get_schema(node.op_type, version).since_version > OPSET:
                raise _Inconvertible(f"hilt reads operators up to opset {OPSET}")
            if version < 6:
                node.attributes.pop("consumed_inputs", None)
            for since, change in _CHANGES.get(node.op_type, ()):
                if version < since:
                    change(node)
                    changed = True
            if not onnx.defs.has(node.op_type, OPSET) or onnx.defs.get_schema(node.op_type, OPSET).deprecated:
                raise _Inconvertible("ONNX has withdrawn this operator")
        except _Inconvertible as error:
            refusals.append(refusal(node, f"it cannot be converted from opset {version}: {error}"))
    if refusals:
        raise UnsupportedModel("hilt", refusals)
    model.opset_imports[""] = OPSET
    if changed:
        NameFixPass()(model)


def _infer_ranks(model: ir.Model) -> None:
    # Inference checks a stated kernel against its input's rank, and aborts on weights that do not match it.
    for node in model.graph.all_nodes():
        weights = node.inputs[WEIGHT_PLACES[op_name(node)]] if op_name(node) in WEIGHT_PLACES else None
        if weights and weights.is_initializer() and "kernel_shape" not in node.attributes:
            _set(node, kernel_shape=ir.AttrInt64s("kernel_shape", shape_of(weights)[2:]))
    try:
        inferred = onnx.shape_inference.infer_shapes(ir.to_proto(model)).graph
    except onnx.shape_inference.InferenceError:
        return  # A change that cannot do without a rank refuses its node.
    infos = {info.name: info.type for info in (*inferred.value_info, *inferred.output)}
    for node in model.graph:
        for value in node.outputs:
            if value.name in infos:
                value.type = value.type or ir.serde.deserialize_type_proto_for_type(infos[value.name])
                shape = ir.serde.deserialize_type_proto_for_shape(infos[value.name])
                if value.shape is None and shape is not None:
                    value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])


def _add(beside: ir.Node, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
    """A new node just before `beside`, from the same source."""
    node = ir.node(op, inputs, attributes)
    set_source(node, *source_of(beside))
    beside.prepend(node)
    return node.outputs[0]


def _constant(beside: ir.Node, values: Any, dtype: Any = np.int64) -> ir.Value:
    return _add(beside, "Constant", value=ir.tensor(np.array(values, dtype)))


def _take(node: ir.Node, name: str, default: Any = None) -> Any:
    attribute = node.attributes.pop(name, None)
    return default if attribute is None else attribute.value


def _set(node: ir.Node, **attributes: Any) -> None:
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes[attribute.name] = attribute


def _set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(index, value)


def _rank(value: ir.Value | None) -> int:
    if value is None or value.shape is None:
        raise _Inconvertible("the rank of an operand is unknown")
    return len(value.shape)


def _to_inputs(*names: str, dtype: Any = np.int64, first: int = 1) -> _Change:
    def change(node: ir.Node) -> None:
        for index, name in enumerate(names, first):
            if (values := _take(node, name)) is not None:
                _set_input(node, index, _constant(node, values, dtype))

    return change


def _to_inputs_like_data(*names: str, first: int = 1) -> _Change:
    def change(node: ir.Node) -> None:
        data = node.inputs[0]
        for index, name in enumerate(names, first):
            if (number := _take(node, name)) is None:
                continue
            if data is not None and data.dtype is not None:
                with np.errstate(over="ignore"):
                    value = _constant(node, number, data.dtype.numpy())
            else:
                value = _add(node, "CastLike", _constant(node, number, np.float32), data)
            _set_input(node, index, value)

    return change


def _drop(name: str) -> _Change:
    return lambda node: _take(node, name)


def _refuse(reason: str) -> _Change:
    def change(node: ir.Node) -> None:
        raise _Inconvertible(reason)

    return change


def _align(node: ir.Node, axis: int) -> None:
    """Give the second operand trailing axes, so that its first one meets `axis` of the first operand."""
    rank, second_rank = _rank(node.inputs[0]), _rank(node.inputs[1])
    missing = rank - axis % max(rank, 1) - second_rank
    if missing > 0 and second_rank:
        axes = _constant(node, range(second_rank, second_rank + missing))
        _set_input(node, 1, _add(node, "Unsqueeze", node.inputs[1], axes))


def _broadcast(node: ir.Node) -> None:
    broadcast, axis = _take(node, "broadcast"), _take(node, "axis")
    if broadcast and axis is not None:
        _align(node, axis)


def _prelu(node: ir.Node) -> None:
    """A vector of slopes used to run along the channels."""
    if _rank(node.inputs[1]) == 1 and _rank(node.inputs[0]) > 2:
        _align(node, 1)


def _is_test(node: ir.Node) -> None:
    if not _take(node, "is_test"):
        raise _Inconvertible("it was exported in training mode")


def _spatial(node: ir.Node) -> None:
    if not _take(node, "spatial", 1) and _rank(node.inputs[1]) > 1:
        raise _Inconvertible("it has statistics for each position (spatial=0)")


def _batch_norm_outputs(node: ir.Node) -> None:
    if any(value.name for value in node.outputs[1:]):
        raise _Inconvertible("it was exported in training mode")
    node.resize_outputs(1)


def _dropout_mask(node: ir.Node) -> None:
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        raise _Inconvertible("its mask is used")
    node.resize_outputs(1)


def _flattened(node: ir.Node) -> None:
    """Softmax and its kin used to work on all the axes from `axis` on, taken as one."""
    data, axis = node.inputs[0], _take(node, "axis", 1)
    if data is not None and data.shape is not None and all(n == 1 for n in data.shape[axis:][1:]):
        _set(node, axis=axis)
        return
    result = _add(node, node.op_type, _add(node, "Flatten", data, axis=axis), axis=-1)
    _set_input(node, 1, _add(node, "Shape", data))
    _set_input(node, 0, result)
    node.op_type = "Reshape"


def _resize(node: ir.Node) -> None:
    """Upsample and the first Resize: asymmetric coordinates, rounded down when enlarging and else up."""
    scales = node.inputs[1]
    rounding = "floor"
    if node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest":
        known = ir.convenience.get_const_tensor(scales) if scales else None
        if known is None or known.numpy().min() < 1 < known.numpy().max():
            _round_by_scales(node)
            return
        rounding = "ceil" if known.numpy().min() < 1 else "floor"
    node.op_type = "Resize"
    _set_input(node, 2, scales)
    _set_input(node, 1, None)
    _set(node, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)


def _round_by_scales(node: ir.Node) -> None:
    """Shrink and enlarge in two steps, each with its own rounding."""
    data, scales = node.inputs
    one = _constant(node, 1, np.float32)
    common = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    shrunk = _add(node, "Resize", data, None, _add(node, "Min", scales, one), nearest_mode="ceil", **common)
    for index, value in enumerate((shrunk, None, _add(node, "Max", scales, one))):
        _set_input(node, index, value)
    _set(node, nearest_mode="floor", **common)


def _resize_operands(node: ir.Node) -> None:
    """Operands that were not wanted used to be empty tensors."""
    if node.attributes.get_string("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise _Inconvertible("ONNX has withdrawn tf_half_pixel_for_nn")
    for index, value in enumerate(node.inputs[1:3], 1):
        known = ir.convenience.get_const_tensor(value) if value else None
        if known is not None and known.size == 0:
            _set_input(node, index, None)


def _split_evenly(node: ir.Node) -> None:
    if len(node.inputs) < 2 or node.inputs[1] is None:
        _set(node, num_outputs=len(node.outputs))


def _scatter(node: ir.Node) -> None:
    node.op_type = "ScatterElements"


def _grid_sample(node: ir.Node) -> None:
    _set(node, mode=_take(node, "mode", "bilinear").removeprefix("bi"))


def _roi_align(node: ir.Node) -> None:
    _set(node, coordinate_transformation_mode="output_half_pixel")


def _group_norm(node: ir.Node) -> None:
    """Scale and bias used to hold one value a group, and now hold one a channel."""
    groups = _constant(node, [node.attributes.get_int("num_groups")])
    width = _add(node, "Div", _add(node, "Shape", node.inputs[0], start=1, end=2), groups)
    shape = _add(node, "Concat", groups, width, axis=0)
    for index in (1, 2):
        column = _add(node, "Reshape", node.inputs[index], _constant(node, [-1, 1]))
        spread = _add(node, "Expand", column, shape)
        _set_input(node, index, _add(node, "Reshape", spread, _constant(node, [-1])))


_BROADCASTING = "Add Sub Mul Div Pow And Or Xor Equal Greater Less"
_REDUCTIONS = " ".join(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
_HISTORY: list[tuple[int, str, _Change]] = [
    (2, "Pad LpPool GlobalLpPool", _refuse("its first version is not supported")),
    (4, "Concat", lambda node: _set(node, axis=_take(node, "axis", 1))),
    (5, "Reshape", _to_inputs("shape")),
    (6, "Cast Tile", _refuse("its first version is not supported")),
    (7, "Upsample", _refuse("its first version is not supported")),
    (7, _BROADCASTING, _broadcast),
    (7, "Gemm", _drop("broadcast")),
    (7, "PRelu", _prelu),
    (7, "BatchNormalization Dropout", _is_test),
    (7, "RNN GRU LSTM", _drop("output_sequence")),
    (9, "BatchNormalization", _spatial),
    (9, "Scan", _refuse("its first version, with a batch axis, is not supported")),
    (9, "Upsample", _to_inputs("scales", dtype=np.float32)),
    (10, "Dropout", _dropout_mask),
    (10, "Slice", _to_inputs("starts", "ends", "axes")),
    (10, "TopK", lambda node: _set_input(node, 1, _constant(node, [_take(node, "k")]))),
    (11, "Upsample Resize", _resize),
    (11, "Clip", _to_inputs_like_data("min", "max")),
    (11, "Pad", _to_inputs("pads")),
    (11, "Pad", _to_inputs_like_data("value", first=2)),
    (11, "Scatter", _scatter),
    (12, "Dropout", _drop("ratio")),
    (13, "ReduceSum Squeeze Unsqueeze", _to_inputs("axes")),
    (13, "Resize", _resize_operands),
    (13, "Split", _to_inputs("split")),
    (13, "Softmax LogSoftmax Hardmax", _flattened),
    (14, "BatchNormalization", _batch_norm_outputs),
    (16, "RoiAlign", _roi_align),
    (18, _REDUCTIONS, _to_inputs("axes")),
    (18, "Split", _split_evenly),
    (20, "DFT", lambda node: _set_input(node, 2, _constant(node, _take(node, "axis", 1)))),
    (20, "GridSample", _grid_sample),
    (21, "GroupNormalization", _group_norm),
]
"""The opset that changed some operators, and how to rewrite their older form. Oldest first."""

_CHANGES: dict[str, list[tuple[int, _Change]]] = defaultdict(list)
for _since, _ops, _change in _HISTORY:
    for _op in _ops.split():
        _CHANGES[_op].append((_since, _change))

_NEEDS_RANKS_BEFORE = {
    **dict.fromkeys([*_BROADCASTING.split(), "PRelu"], 7),
    **dict.fromkeys(["Clip", "Pad"], 11),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], 13),
}
