"""Running graphs, and single nodes, on the host."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.inliner import inline_local_functions
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..base.program import Array
from .deadline import run_session
from .domain import DOMAIN, VERSION, definition
from .helpers import OPSET, bodies_of, dtype_of

# Or ONNX Runtime reports on each model to Microsoft. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_FATAL_ONLY = 4
_WORTH_INLINING = 1 << 18
"""Bytes of a graph. ONNX expands hilt's ops faster than the runtime does, but copies the weights for it."""


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A model that stands on its own: it carries the definitions of the `hilt` ops that it uses."""
    proto = ir.to_proto(model)
    used = {node.op_type for node in model.graph if node.domain == DOMAIN}
    used -= {function.name for function in proto.functions if function.domain == DOMAIN}
    proto.functions.extend(filter(None, map(definition, sorted(used))))
    if used and DOMAIN not in model.opset_imports:
        proto.opset_import.append(onnx.helper.make_opsetid(DOMAIN, VERSION))
    return proto


def serialized(model: ir.Model) -> bytes:
    return bytes(to_proto(model).SerializeToString())


def computing(model: ir.Model, values: Sequence[ir.Value]) -> ir.Model:
    """`model`, changed in place to output just `values`. It keeps all its inputs."""
    model.graph.outputs.clear()
    model.graph.outputs.extend(values)
    RemoveUnusedNodesPass()(model)
    return model


def deserialized(data: bytes) -> ir.Model:
    return ir.serde.deserialize_model(onnx.ModelProto.FromString(data))


def open_session(model: bytes, *, on_all_cores: bool = False) -> Any:
    """A session that runs the graph as written, and prints nothing."""
    import onnxruntime

    proto = onnx.ModelProto.FromString(model if len(model) < _WORTH_INLINING else b"")
    if {function.domain for function in proto.functions} == {DOMAIN}:
        model = inline_local_functions(proto).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    if on_all_cores:
        # Idle threads would spin on the cores that the device's model and other pytest workers need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    else:
        # One thread: the sums, and so the calibrated ranges, are then the same whatever the core count.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they hold more than is needed
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class HostRunner:
    """A graph on ONNX Runtime, run as written. It returns `values`, or else the graph's outputs."""

    def __init__(self, model: ir.Model, values: Sequence[ir.Value] | None = None) -> None:
        proto = to_proto(model)
        declared = {output.name for output in proto.graph.output}
        self._inputs = [value.name for value in model.graph.inputs]
        self._outputs = [value.name for value in (model.graph.outputs if values is None else values)]
        proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in self._outputs if n not in declared)
        # Without a loop the limits bound a run, and a timer would cost more than a small graph.
        self._may_loop = bool(model.functions) or any(map(bodies_of, model.graph))
        data = proto.SerializeToString()
        del proto  # a copy of the weights, of which the session makes two more
        self._session = open_session(data)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = dict(zip(self._inputs, inputs, strict=True))
        if self._may_loop:
            return run_session(self._session, self._outputs, feeds)
        return list(self._session.run(self._outputs, feeds))


def runner_for(model: ir.Model) -> Callable[[Sequence[Array]], Sequence[Any]]:
    """ONNX Runtime or, as for the source model, ONNX's evaluator where that lacks an op or a type."""
    try:
        return HostRunner(model).run
    except Exception:  # ONNX Runtime's errors have no common base
        from onnx.reference import ReferenceEvaluator

        evaluator, names = ReferenceEvaluator(to_proto(model)), [v.name or "" for v in model.graph.inputs]
        return lambda arrays: list(evaluator.run(None, dict(zip(names, arrays, strict=True))))


def open_graph(data: bytes, *, may_loop: bool = True) -> Callable[[Sequence[Array]], list[Array]]:
    """A function that runs a serialized graph on the source's inputs, though its floats may be narrowed."""
    session = open_session(data)

    def run(inputs: Sequence[Array]) -> list[Array]:
        feeds = {
            port.name: array.astype(np.float32, copy=False) if port.type == "tensor(float)" else array
            for port, array in zip(session.get_inputs(), inputs, strict=True)
        }
        outputs = run_session(session, None, feeds) if may_loop else session.run(None, feeds)
        return list(map(np.asarray, outputs))

    return run


def in_graph_types(model: ir.Model, inputs: Sequence[Array]) -> list[Array]:
    """The inputs of a model whose floats may have been narrowed."""
    pairs = zip(model.graph.inputs, inputs, strict=True)
    return [array.astype(dtype_of(value), copy=False) for value, array in pairs]


def bare_proto(node: ir.Node) -> onnx.NodeProto:
    """`node` with its inputs and outputs named by position: "in0", "in1", "out0"."""
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    attributes = [ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values()]
    return onnx.NodeProto(
        op_type=node.op_type, domain=node.domain, input=inputs, output=outputs, attribute=attributes
    )


def evaluate(node: ir.Node, arrays: Mapping[ir.Value, Array]) -> list[Array]:
    """The outputs of one node, given the arrays of its inputs."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models fold nothing

    proto = bare_proto(node)
    feeds = {name: arrays[value] for name, value in zip(proto.input, node.inputs, strict=True) if value}
    graph = onnx.GraphProto(
        node=[proto],
        input=[onnx.ValueInfoProto(name=name) for name in feeds],
        output=[onnx.ValueInfoProto(name=name) for name in proto.output],
    )
    function = definition(node.op_type) if node.domain == DOMAIN else None
    evaluator = ReferenceEvaluator(
        graph, opsets={"": OPSET, DOMAIN: VERSION}, functions=[function] if function else None
    )
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
