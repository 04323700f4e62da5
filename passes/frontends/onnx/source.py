"""ONNX models: checked when opened, imported at one opset, and run untouched for reference."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped]
from onnx.external_data_helper import load_external_data_for_model, uses_external_data

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.graph.deadline import run_session
from hilt.passes.graph.domain import definition
from hilt.passes.graph.helpers import bodies_of
from hilt.passes.graph.provenance import source_of
from hilt.passes.graph.validity import Invalid, check_parameters

from ..files import check_size, damaged, first_line
from ..source import GraphSource, InputSpec, Outputs, output_positions
from .functions import inline_functions
from .opset import convert_opset
from .paddle import normalise_paddle_nodes, paddle_nodes
from .unsigned import has_integer_products, make_products_unsigned

_Runner = Callable[[dict[str, Array]], Any]
_FIRST_NUMPY_BROADCAST_OPSET = 7


class OnnxSource(GraphSource):
    inputs: tuple[InputSpec, ...]

    def __init__(self, name: str, label: str, proto: onnx.ModelProto, outputs: Outputs | None = None) -> None:
        self.name = name
        proto = _keeping(proto, outputs) if outputs else proto
        try:
            # A snapshot: onnx-ir writes through to the proto that it was read from.
            self._data: bytes = proto.SerializeToString()
        except (EncodeError, ValueError):
            raise InputError(f"{label} is over the limit of 2 GiB; test a part of the model") from None
        check_size(label, len(self._data))
        _refuse_non_tensors(proto.graph)
        try:
            model = self._parse()
            _check(model)
            self.inputs = tuple(_spec(value, model.graph) for value in model.graph.inputs)
            _check_nodes(model.graph)
        except (InputError, UnsupportedModel):
            raise
        except Exception as error:  # The checker and onnx-ir have no common base for their complaints.
            while error.__cause__ and isinstance(error.__cause__, Exception):
                error = error.__cause__
            raise InputError(
                f"{label} is not a valid ONNX model ({first_line(error)}); export it again"
            ) from None
        opset = model.opset_imports.get("", _FIRST_NUMPY_BROADCAST_OPSET)
        self._conversion = f" (converted from opset {opset})" if opset < _FIRST_NUMPY_BROADCAST_OPSET else ""
        self._paddle_ops = sorted({node.op_type for node in paddle_nodes(model.graph)})
        self._has_integer_products = has_integer_products(model.graph)
        self._has_unused_nodes = _remove_unused_nodes(model.graph)
        self._plain_types = all(
            value.dtype is None or value.dtype.numpy().isbuiltin == 1
            for value in (*model.graph.inputs, *model.graph.outputs)
        )

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, outputs: Outputs | None = None) -> "OnnxSource":
        if any(uses_external_data(tensor) for tensor in proto.graph.initializer):
            raise InputError("the ModelProto's external data is not loaded; pass the path of the .onnx file")
        return cls(proto.graph.name or "model", "the ModelProto", proto, outputs)

    @classmethod
    def from_file(cls, path: Path, data: bytes, outputs: Outputs | None = None) -> "OnnxSource":
        try:
            proto = onnx.ModelProto.FromString(data)
        except DecodeError as error:
            raise damaged(path, error) from None
        if not proto.graph.output or not (proto.opset_import or proto.ir_version < 3):
            raise damaged(path, "it has no graph outputs or no opset")
        external = [tensor for tensor in proto.graph.initializer if uses_external_data(tensor)]
        check_size(f"{path} with its external data", sum(_size(tensor) for tensor in external))
        try:
            load_external_data_for_model(proto, str(path.absolute().parent))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise InputError(
                f"the external data of {path} cannot be read ({first_line(error)}); "
                "put the whole data file, not a link to it, in the model's folder"
            ) from None
        return cls(path.stem, str(path), proto, outputs)

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        model = self._parse()
        if self._has_unused_nodes:
            _remove_unused_nodes(model.graph)
        for value, array in zip(model.graph.inputs, inputs, strict=True):
            if value.shape is None:
                value.shape = ir.Shape([None] * array.ndim)
        convert_opset(model)
        return model

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        framework, runner = self._reference
        try:
            outputs = runner({spec.name: array for spec, array in zip(self.inputs, inputs, strict=True)})
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise InputError(
                f"{framework} cannot run {self.name} on these inputs ({first_line(error)}); "
                "check their shapes and values"
            ) from error
        return [np.array(output) for output in outputs]

    def intermediates(self, inputs: Sequence[Array]) -> list[Array]:
        proto = onnx.ModelProto.FromString(self.runnable() if self._has_unused_nodes else self._data)
        names = {name for node in proto.graph.node for name in node.output if name}
        names -= {output.name for output in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
        feeds = {spec.name: array for spec, array in zip(self.inputs, inputs, strict=True)}
        results = _onnx_runtime(proto.SerializeToString())(feeds)
        return [each for each in results if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"]

    @cached_property
    def framework(self) -> str:  # type: ignore[override]
        return self._reference[0]

    @cached_property
    def _reference(self) -> tuple[str, _Runner]:
        data, note = self.runnable(), self._conversion
        complaint = "NumPy lacks the type of an input or output"
        if self._plain_types:
            try:
                return f"ONNX Runtime{note}", _onnx_runtime(data)
            except Exception as error:
                complaint = first_line(error)
        try:
            return f"ONNX's reference evaluator{note}", _reference_evaluator(data)
        except Exception as error:
            reason = (
                f"there is no reference for it: neither ONNX Runtime ({complaint}) "
                f"nor ONNX's reference evaluator ({first_line(error)}) can load it"
            )
            raise UnsupportedModel("hilt", [Refusal("model", self.name, reason)]) from None

    def runnable(self) -> bytes:
        """The model as it was given, unless a runtime would get that wrong."""
        # Neither runtime implements the old broadcasting rules: they fail, or compute something else.
        converts = self._conversion or self._paddle_ops
        if not converts and not self._has_integer_products and not self._has_unused_nodes:
            return self._data
        model = self._parse()
        # A runtime would run them, and the passes, which drop them, have not held them to the limits.
        _remove_unused_nodes(model.graph)
        if converts:
            convert_opset(model)
        if not make_products_unsigned(model) and not converts and not self._has_unused_nodes:
            return self._data
        proto = ir.to_proto(model)
        proto.functions.extend(filter(None, map(definition, self._paddle_ops)))
        return bytes(proto.SerializeToString())

    def _parse(self) -> ir.Model:
        """A new sorted graph without local functions, whose inputs are those that the user feeds."""
        model = ir.serde.deserialize_model(onnx.ModelProto.FromString(self._data))
        graph, opsets = model.graph, model.opset_imports
        if "ai.onnx" in opsets:
            opsets[""] = opsets.pop("ai.onnx")
        if 0 < model.ir_version < 3:
            opsets.setdefault("", 1)
        model.ir_version = onnx.IR_VERSION
        fed = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(fed)
        graph.name = graph.name or self.name
        graph.sort()
        if model.functions:
            inline_functions(model)
        normalise_paddle_nodes(model)
        return model


def _onnx_runtime(data: bytes) -> _Runner:
    from hilt.passes.graph.host import open_session  # slow to import, and the cache may hold the outputs

    session = open_session(data, on_all_cores=True)
    return lambda feeds: run_session(session, None, feeds)


def _reference_evaluator(data: bytes) -> _Runner:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(onnx.ModelProto.FromString(data))

    def run(feeds: dict[str, Array]) -> Any:
        with np.errstate(all="ignore"):
            return evaluator.run(None, {name: array.copy() for name, array in feeds.items()})

    return run


def _size(tensor: onnx.TensorProto) -> int:
    lengths = [entry.value for entry in tensor.external_data if entry.key == "length"]
    return sum(int(length) for length in lengths if length.isdecimal())


def _refuse_non_tensors(graph: onnx.GraphProto) -> None:
    refusals = [
        Refusal("initializer", sparse.values.name, "sparse tensors are not supported; store it dense")
        for sparse in graph.sparse_initializer
    ]
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            kind = (value.type.WhichOneof("value") or "tensor").removesuffix("_type")
            if value.type.tensor_type.elem_type == onnx.TensorProto.STRING:
                kind = "string tensor"
            if kind != "tensor":
                reason = f"its type is {kind}, and a device takes and gives only tensors of numbers"
                refusals.append(Refusal(role, value.name, reason))
    if refusals:
        raise UnsupportedModel("hilt", refusals)


def _check(model: ir.Model) -> None:
    if not model.graph.outputs:
        raise ValueError("it has no outputs")
    if model.opset_imports.get("", 0) > onnx.defs.onnx_opset_version():
        return  # The checker cannot judge it, and `convert_opset` says so.
    proto = ir.to_proto(model)
    # The checker demands types and shapes at the graph's edge that every runtime does without.
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.SetInParent()
    for value in proto.graph.output:
        value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    # It also refuses the first GroupNormalization, which exporters still write.
    if model.opset_imports.get("") in range(18, 21):
        proto.opset_import.add(domain="unchecked", version=1)
        for node in proto.graph.node:
            if node.op_type == "GroupNormalization":
                node.domain = "unchecked"
    onnx.checker.check_model(proto)


def _check_nodes(graph: ir.Graph) -> None:
    """A runtime loads every node, also of a branch that is never taken."""
    for node in graph.all_nodes():
        # What a file declares may be stale, or hold for other input shapes.
        for value in (*node.outputs, *(each for body in bodies_of(node) for each in body.inputs)):
            value.shape = None
        try:
            check_parameters(node)
        except Invalid as error:
            raise ValueError("{} ({}): {}".format(*source_of(node), error)) from None


def _keeping(proto: onnx.ModelProto, outputs: Outputs) -> onnx.ModelProto:
    declared, kept = proto.graph.output, onnx.ModelProto()
    kept.CopyFrom(proto)
    kept.graph.ClearField("output")
    kept.graph.output.extend(declared[i] for i in output_positions(outputs, [each.name for each in declared]))
    return kept


def _remove_unused_nodes(graph: ir.Graph) -> bool:
    """Whether there were any. onnx-ir's pass also changes the nodes whose optional outputs are unused."""
    found = False
    for node in reversed(graph):
        if any(value.uses() or value.is_graph_output() for value in node.outputs):
            found = any([found, *map(_remove_unused_nodes, bodies_of(node))])
            continue
        for inner in (each for body in bodies_of(node) for each in body.all_nodes()):
            inner.resize_inputs(0)
        graph.remove(node, safe=True)
        found = True
    return found


def _spec(value: ir.Value, graph: ir.Graph) -> InputSpec:
    if value.dtype is None:
        raise ValueError(f"input '{value.name}' has no type")
    shape = None
    if value.shape is not None:
        shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in value.shape)
    indices = _index_range(value, graph) if value.dtype in (ir.DataType.INT32, ir.DataType.INT64) else None
    return InputSpec(value.name or "", value.dtype.numpy(), shape, indices)


def _index_range(value: ir.Value, graph: ir.Graph) -> range | None:
    sizes = []
    for node, operand in value.uses():
        table = node.inputs[0]
        if node.op_type in ("Gather", "GatherElements") and operand == 1 and table and table.shape:
            sizes.append(table.shape[node.attributes.get_int("axis", 0)])
    if known := [size for size in sizes if isinstance(size, int)]:
        return range(min(known))
    # It may be a mask, or reach a table by a longer way.
    return range(2) if any(node.op_type.startswith(("Gather", "Scatter")) for node in graph) else None
