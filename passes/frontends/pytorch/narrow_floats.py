"""bfloat16 and the 8-bit floats, which are held in float32 from the model's edge on."""

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from hilt.passes.base.program import Array
from hilt.passes.graph.domain import DOMAIN, VERSION
from hilt.passes.graph.domain.floats import FORMATS
from hilt.passes.graph.provenance import set_source, source_of
from hilt.passes.transforms.narrow_floats import retype_floats

_DTYPES = {each.numpy() for each in FORMATS}


def is_narrow(array: Array) -> bool:
    return array.dtype in _DTYPES


def widened(array: Array) -> Array:
    return array.astype(np.float32) if is_narrow(array) else array


def hold_in_float32(model: ir.Model) -> set[ir.DataType]:
    """Returns the types that it found. Only a cast still rounds to one."""
    nodes = list(model.graph.all_nodes())
    values = [*model.graph.inputs, *model.graph.initializers.values(), *(v for n in nodes for v in n.outputs)]
    casts = [node for node in nodes if node.op_type == "Cast" and node.attributes.get_int("to") in FORMATS]
    found = {value.dtype for value in values if value.dtype in FORMATS}
    for cast in casts:
        found.add(dtype := ir.DataType(cast.attributes.get_int("to", 0)))
        _round_after(cast, dtype)
    if casts:
        model.opset_imports[DOMAIN] = VERSION
    if found:
        retype_floats(model, found)
    return {each for each in found if each}


def _round_after(cast: ir.Node, dtype: ir.DataType) -> None:
    # Whether a float8 saturates has changed between PyTorch's versions.
    saturates = torch.tensor(1e30).to(to_torch_dtype(dtype)).float().item() < 1e30
    result, attributes = (
        cast.outputs[0],
        {"like": int(dtype), "saturate": int(saturates and dtype.bitwidth == 8)},
    )
    rounded = ir.val(result.name, ir.DataType.FLOAT, result.shape)
    result.name = f"{result.name}/unrounded"
    result.replace_all_uses_with(rounded, replace_graph_outputs=True)
    node = ir.node("RoundFloat", [result], attributes, domain=DOMAIN, outputs=[rounded], name=rounded.name)
    set_source(node, *source_of(cast))
    cast.append(node)
