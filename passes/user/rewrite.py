"""Runs a user's pass, and blames it if it raises or leaves an invalid graph."""

import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from traceback import extract_tb
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from ..analysis.broken_stages import fault_in
from ..base.cache.encoding import digest
from ..base.errors import InputError, LoweringError, UnsupportedModel
from ..base.program import Array
from ..frontends.files import first_line
from ..graph.cache_key import describe
from ..graph.helpers import bodies_of, constant_of, is_static, op_name, operands
from ..graph.host import in_graph_types, runner_for
from ..graph.inference import Inconsistent
from ..graph.provenance import has_source, set_source, source_of
from ..graph.rewrite import forget_refusal, refusal_of
from ..transforms.canonicalise import canonicalise
from .placement import Placed

_MADE_BY = "hilt.user_pass"


@dataclass(frozen=True)
class Rewrite:
    """The canonical graphs around a user's pass that has changed something."""

    name: str
    before: ir.Model
    after: ir.Model

    def has_touched(self, node: ir.Node) -> bool:
        """Whether the pass has added or changed this node of `after`."""
        return node.metadata_props.get(_MADE_BY) == self.name

    @cached_property
    def run_before(self) -> Callable[[Sequence[Array]], Sequence[Any]]:
        return runner_for(self.before)

    @cached_property
    def run_after(self) -> Callable[[Sequence[Array]], Sequence[Any]]:
        return runner_for(self.after)


class _Invalid(Exception):
    def __init__(self, reason: str, node: ir.Node | None = None) -> None:
        super().__init__("at {} ({}), {}".format(*source_of(node), reason) if node else reason)


class _Seen(NamedTuple):
    """A node as it was before the pass."""

    form: object
    makers: list[tuple[str, str] | None]
    """The source of each of its inputs."""


def apply(user: Placed, model: ir.Model, inputs: Sequence[Array], *, is_canonical: bool) -> Rewrite | None:
    """None if the pass has changed nothing. A canonical graph is canonical again afterwards."""
    inputs = in_graph_types(model, inputs) if is_canonical else inputs
    before = model.clone()
    if not is_canonical:
        canonicalise(before, inputs)
    _copy_constants(model.graph)
    seen = {node: _Seen(_form(node), list(map(_maker, node.inputs))) for node in model.graph}
    ports, content = _ports(model.graph.inputs), digest(describe(model))
    outputs = [(value.name, _maker(value)) for value in model.graph.outputs]
    _call(user, model)
    try:
        _require_edges(model.graph, ports, len(outputs))
        if digest(describe(model)) == content:
            return None
        _tidy(model, user.name, seen, outputs)
        after = model if is_canonical else model.clone()
        canonicalise(after, inputs)
        _require_valid(before, after, inputs)
    except Exception as error:  # it is the graph that breaks whatever reads it
        reason = error.refusals[0].reason if isinstance(error, UnsupportedModel) else first_line(error)
        reason = reason.rpartition("; ")[0] if isinstance(error, InputError) else reason
        raise blamed(user.name, f"left an invalid graph: {reason}") from error
    return Rewrite(user.name, before, after.clone())


def blamed(name: str, what: str) -> LoweringError:
    error = LoweringError(f"your pass '{name}' {what}")
    error.user_pass = name
    return error


def _call(user: Placed, model: ir.Model) -> None:
    try:
        result = user.function(model)
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ir.passes.PassError) and error.__cause__ else error
        installed = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
        frames = [each for each in extract_tb(cause.__traceback__) if each.filename != __file__]
        own = [each for each in frames if not each.filename.startswith(installed)] or frames
        where = "".join(f"\n  at {each.filename}:{each.lineno}: {each.line}" for each in own[-1:])
        failure = blamed(user.name, f"raised {type(cause).__name__}: {first_line(cause)}{where}")
        raise failure.with_traceback(error.__traceback__) from error
    result = result.model if isinstance(result, ir.passes.PassResult) else result
    result = ir.serde.deserialize_model(result) if isinstance(result, onnx.ModelProto) else result
    if isinstance(result, ir.Model) and result is not model:
        result.graph.meta.update(model.graph.meta)
        for new, old in zip(result.graph.inputs, model.graph.inputs, strict=False):
            new.meta.update(old.meta)
        model.graph = result.graph
        model.functions.update(result.functions)


def _copy_constants(graph: ir.Graph) -> None:
    """A pass may write to them, and they lie in the user's model and in the graphs of earlier stages."""
    for value in graph.initializers.values():
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING:
            value.const_value = ir.Tensor(np.array(value.const_value.numpy()), name=value.name)


def _form(node: ir.Node) -> object:
    constants = [digest(array) for x in operands(node) if (array := constant_of(x)) is not None]
    return op_name(node), node.inputs, repr(sorted(node.attributes.items())), constants


def _maker(value: ir.Value | None) -> tuple[str, str] | None:
    return source_of(node) if value is not None and (node := value.producer()) else None


def _ports(values: Sequence[ir.Value]) -> list[str]:
    return [f"{str(value.dtype).lower()}{value.shape}" for value in values]


def _require_edges(graph: ir.Graph, inputs: Sequence[str], outputs: int) -> None:
    if (now := _ports(graph.inputs)) != inputs:
        raise _Invalid(f"its inputs were {', '.join(inputs)}, and are now {', '.join(now) or 'none'}")
    if len(graph.outputs) != outputs:
        raise _Invalid(f"it had {outputs} output(s), and now has {len(graph.outputs)}")


def _tidy(
    model: ir.Model,
    name: str,
    seen: Mapping[ir.Node, _Seen],
    outputs: Sequence[tuple[str | None, tuple[str, str] | None]],
) -> None:
    """Do for the pass what any pass manager would: order, dead nodes, names and opsets."""
    graph = model.graph
    graph.sort()
    RemoveUnusedNodesPass()(model)
    replaced = dict(zip(graph.outputs, (maker for _, maker in outputs), strict=True))
    for node in reversed(graph):
        if node not in seen and not has_source(node):
            _inherit_source(node, seen, replaced)
        # A node that only reads what replaces its old input is as it was.
        is_rewired = node in seen and any((x.producer() or node) not in seen for x in operands(node))
        if node not in seen or (seen[node].form != _form(node) and not is_rewired):
            node.metadata_props[_MADE_BY] = name
            forget_refusal(node)
        if node.domain:
            graph.opset_imports.setdefault(node.domain, 1)
    for node in graph:
        for value in operands(node):
            _require_defined(value, graph, node)
    for value, (old_name, _) in zip(graph.outputs, outputs, strict=True):
        _require_defined(value, graph, None)
        if not value.is_graph_input() and not value.is_initializer():
            value.name = old_name
    NameFixPass()(model)


def _inherit_source(
    node: ir.Node, seen: Mapping[ir.Node, _Seen], replaced: Mapping[ir.Value, tuple[str, str] | None]
) -> None:
    """A node without a name of its own goes by that of the layer whose place it takes. Readers come first."""
    if node.name and not node.name.startswith("node_"):
        set_source(node, node.name, node.op_type)
        return
    found = [replaced.get(value) for value in node.outputs]
    for reader, index in (use for value in node.outputs for use in value.uses()):
        old = seen[reader].makers if reader in seen else []
        found.append(old[index] if index < len(old) and old[index] else source_of(reader))
    if source := next(filter(None, found), None):
        set_source(node, source[0], node.op_type)


def _require_defined(value: ir.Value, graph: ir.Graph, reader: ir.Node | None) -> None:
    maker = value.producer()
    if (maker and maker.graph is graph) or value in graph.inputs:
        return
    if value.is_initializer() and value.graph is graph and value.const_value is not None:
        return
    if maker:
        cure = "its node is not in the graph"
    elif value.const_value is not None:
        cure = "give it to graph.register_initializer"
    else:
        cure = "it is no input, and no node computes it"
    raise _Invalid(f"the {'operand' if reader else 'output'} '{value.name}' is undefined: {cure}", reader)


def _require_valid(before: ir.Model, after: ir.Model, inputs: Sequence[Array]) -> None:
    known = {str(refusal_of(node)) for node in before.graph}
    for node in after.graph:
        if isinstance(refused := refusal_of(node), Inconsistent) and str(refused) not in known:
            raise _Invalid(first_line(refused), node)
        is_new = _MADE_BY in node.metadata_props and not bodies_of(node)
        if is_new and node.domain == "" and not onnx.defs.has(node.op_type):
            raise _Invalid("ONNX has no such op", node)
    for old, new in zip(before.graph.outputs, after.graph.outputs, strict=True):
        if is_static(old) and is_static(new) and old.dtype != new.dtype:
            maker = operands(identity)[0].producer() if (identity := new.producer()) else None
            raise _Invalid(
                f"the output '{old.name}' was {_ports([old])[0]}, and is {_ports([new])[0]}", maker
            )
    if (fault := fault_in(after, inputs)) and not fault_in(before, inputs):
        named = [node for node in after.graph if node.name and node.name in fault]
        raise _Invalid(fault, max(named, key=lambda node: len(node.name or ""), default=None))
