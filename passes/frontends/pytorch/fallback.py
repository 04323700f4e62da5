"""The long tail of ATen ops, through torch.onnx."""

import ast
import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from traceback import walk_tb

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.traceback import NodeSource

from ...errors import ConfigError, Refusal, UnsupportedModel
from ...provenance import set_source
from ..files import first_line
from ..onnx_opset import convert_opset
from .exported import describe, op_name, origin, quietly

_NATIVE_OPSET = 18
"""torch.onnx's functions are written for it, so asking for it involves no other converter."""


def export_with_torch_onnx(program: ExportedProgram, unmapped: Sequence[Node]) -> ir.Model:
    if importlib.util.find_spec("onnxscript") is None:
        raise ConfigError(
            "this model has ops that need onnxscript, which is not installed; "
            "install pytest-hilt with its 'torch' extra, or run `pip install onnxscript`"
        )
    try:
        with quietly():
            exported = torch.onnx.export(
                program, dynamo=True, opset_version=_NATIVE_OPSET, optimize=False, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedModel("hilt", _refusals(error, unmapped)) from error
    assert exported is not None
    model: ir.Model = exported.model
    InlinePass()(model)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        _record_source(node)
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        array = value.const_value.numpy().view()
        array.flags.writeable = False  # It is the user's memory.
        value.const_value = ir.tensor(array, name=value.name)
    model.ir_version = onnx.IR_VERSION
    convert_opset(model)
    return model


def _record_source(node: ir.Node) -> None:
    """torch.onnx notes the enclosing modules, and then the ATen call, in two parallel lists."""
    paths, kinds = (
        ast.literal_eval(node.metadata_props.get(f"pkg.torch.onnx.{key}", "[]"))
        for key in ("name_scopes", "class_hierarchy")
    )
    node.metadata_props.clear()  # The rest is stack traces.
    if paths and kinds:
        path, kind = (paths[-2], kinds[-2]) if len(paths) > 1 else ("", "")
        set_source(node, *describe(path, kind, paths[-1], ".".join(kinds[-1].split(".")[:2])))
    else:
        # A constant that the exporter made for the node that reads it.
        reader = next((use.node for value in node.outputs for use in value.uses()), None)
        if reader is not None and "pkg.torch.onnx.name_scopes" in reader.metadata_props:
            node.metadata_props.update(reader.metadata_props)
            _record_source(node)


def _refusals(error: BaseException, unmapped: Sequence[Node]) -> list[Refusal]:
    while error.__cause__:
        error = error.__cause__
    # The node that failed may be a part of one that was decomposed; it then remembers which.
    held = [frame.f_locals.get("node") for frame, _ in walk_tb(error.__traceback__)]
    failed = [node for node in held if isinstance(node, Node)][-1:]
    names = {name for node in failed for name in _ancestors(node.meta.get("from_node", ()))}
    suspects = [node for node in unmapped if node.name in names] or failed or unmapped
    reason = f"torch.onnx cannot translate it: {first_line(error)}"
    refusals = [Refusal(op_name(node), origin(node)[0], reason) for node in suspects]
    return list(dict.fromkeys(refusals)) or [Refusal("model", "model", reason)]


def _ancestors(sources: Iterable[NodeSource]) -> Iterator[str]:
    for source in sources:
        yield source.name
        yield from _ancestors(source.from_node)
