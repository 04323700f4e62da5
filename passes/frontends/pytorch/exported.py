"""Reading an ExportedProgram: its inputs, outputs, arguments and module names."""

import io
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, TensorArgument
from torch.fx import Graph, Node
from torch.utils._python_dispatch import TorchDispatchMode

from hilt.passes.base.errors import InputError


@dataclass(frozen=True)
class Trace:
    """A graph of ATen calls, exported or recorded."""

    graph: Graph
    placeholders: Sequence[tuple[Node, str, Any]]
    """Each with its name in the model and its value, which is `...` for the tensors that the user feeds."""

    outputs: Sequence[Node]

    buffers: Sequence[Node] = ()
    written: Mapping[Node, Node] = field(default_factory=dict)
    """In a graph without in-place ops, each buffer that a run changes, with what it then holds."""

    replaced: Sequence[str] = ()
    """The names of the tensors that a run reads and then puts others in the place of, but for `written`."""


class EagerDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Goes without the guard against torch.compile, whose first use imports torch._dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def trace_of(program: ExportedProgram) -> Trace:
    inputs = [(node, spec.target or node.name, value) for node, spec, value in placeholders(program)]
    results: Any = program.graph.output_node().args[0]
    buffers = {
        spec.target or "": node for node, spec, _ in placeholders(program) if spec.kind == InputKind.BUFFER
    }
    written = {buffers[name]: node for name, node in written_buffers(program, results).items()}
    return Trace(program.graph, inputs, tensor_outputs(program, results), list(buffers.values()), written)


def written_buffers(program: ExportedProgram, results: Sequence[Any]) -> dict[str, Any]:
    """Of all that the graph returns, the buffers' new values."""
    pairs = zip(results, program.graph_signature.output_specs, strict=True)
    return {spec.target or "": x for x, spec in pairs if spec.kind == OutputKind.BUFFER_MUTATION}


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's exporters warn, log and print graphs about matters that the user cannot act on."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    # This one ignores that, and works hard for any handler, such as the one that pytest gives it.
    trace = logging.getLogger("torch.__trace")
    handlers, trace.handlers = trace.handlers, []
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        trace.handlers = handlers
        logging.disable(level)


def placeholders(program: ExportedProgram) -> Iterator[tuple[Node, InputSpec, Any]]:
    """Each input of the graph with its value, which is `...` for the tensors that the user feeds."""
    stored = {**program.state_dict, **program.constants}
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind != InputKind.USER_INPUT:
            yield node, spec, stored.get(spec.target or "")
        else:
            yield (
                node,
                spec,
                ... if isinstance(spec.arg, TensorArgument) else getattr(spec.arg, "value", None),
            )


def tensor_inputs(program: ExportedProgram) -> list[Node]:
    return [node for node, _, value in placeholders(program) if value is ...]


def tensor_outputs(program: ExportedProgram, results: Sequence[Any]) -> list[Any]:
    """Of all that the graph returns, the tensors that the model returns."""
    return [
        result
        for result, spec in zip(results, program.graph_signature.output_specs, strict=True)
        if spec.kind == OutputKind.USER_OUTPUT and isinstance(spec.arg, TensorArgument)
    ]


def results_of(returned: Any) -> list[Any]:
    """What a call returns, as a list."""
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def stored_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Copies of its parameters, buffers and constants, since a run may write to them."""
    return {
        spec.target or "": x.clone() for _, spec, x in placeholders(program) if isinstance(x, torch.Tensor)
    }


def arguments_of(
    program: ExportedProgram, inputs: Iterable[torch.Tensor], stored: Mapping[str, torch.Tensor] | None = None
) -> list[Any]:
    """For a run of its graph."""
    fed, stored = iter(inputs), stored_tensors(program) if stored is None else stored
    return [
        next(fed) if x is ... else stored.get(spec.target or "", x) for _, spec, x in placeholders(program)
    ]


def schema_of(call: object) -> Any:
    """Of an ATen op, or of a node that calls one. PyTorch has no public name for it."""
    return getattr(call.target if isinstance(call, Node) else call, "_schema", None)


@cache
def _defaults(op: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in schema_of(op).arguments}


def bound_arguments(node: Node) -> dict[str, Any]:
    return with_defaults(node.target, node.args, node.kwargs)


def with_defaults(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of an ATen call by name, in the schema's order."""
    defaults = _defaults(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def op_name(node: Node) -> str:
    """Such as "aten.add"."""
    schema = schema_of(node)
    return str(schema.name.replace("::", ".") if schema else getattr(node.target, "__name__", node.target))


def origin(node: Node) -> tuple[str, str]:
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
    return describe(path, str(kind), node.name, op_name(node))


def describe(path: str, kind: str, node_name: str, op: str) -> tuple[str, str]:
    """The module's path, and its class if that is a torch.nn layer; other classes say less than `op`."""
    layer = kind.startswith("torch.nn.modules.") and ".container." not in kind
    return path or node_name, kind.rpartition(".")[2] if layer else op


def check_inference(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if schema_of(node) is not None:
                check_call(node)


def check_call(node: Node) -> None:
    """Refuse what would make the reference random, or make it depend on training statistics."""
    arguments = bound_arguments(node)
    training = arguments.get("train", arguments.get("training", arguments.get("use_input_stats")))
    never = any(arguments.get(name) == 0 for name in ("p", "dropout", "dropout_p"))
    op: Any = node.target
    random = torch.Tag.nondeterministic_seeded in op.tags or "dropout" in op_name(node)
    where = "{} ({})".format(*origin(node))
    if training and ((random and not never) or arguments.get("running_mean") is not None):
        raise InputError(
            f"{where} is in training mode; call model.eval() before exporting, "
            "and give functional calls `training=self.training`"
        )
    if random and training is None and not never:
        raise InputError(f"{where} draws random numbers, so it has no reference; pass them as an input")
