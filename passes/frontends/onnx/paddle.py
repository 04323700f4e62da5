"""Reads the attributes of PaddlePaddle's quantizers, and brings the nodes to their defined form."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from hilt.passes.base.errors import InputError
from hilt.passes.graph.domain import DOMAIN
from hilt.passes.graph.provenance import source_of

_DEFAULTS: dict[str, dict[str, Any]] = {
    "quantize": {
        "scale": 1.0,
        "shift": 0.0,
        "is_negative_input": False,
        "bfloat16": False,
        "output_format": "NHWC",  # Paddle never reads it
    },
    "dequantize": {"scale": 1.0, "shift": 0.0},
    "requantize": {"scale_in": 1.0, "scale_out": 1.0, "shift_in": 1.0, "shift_out": 1.0},
}


def invalid(node: ir.Node, complaint: str) -> InputError:
    return InputError(f"{DOMAIN}.{node.op_type} '{source_of(node)[0]}': {complaint}")


def paddle_nodes(graph: ir.Graph) -> list[ir.Node]:
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    return [node for node in nodes if node.domain == DOMAIN and node.op_type in _DEFAULTS]


def normalise_paddle_nodes(model: ir.Model) -> None:
    nodes = paddle_nodes(model.graph)
    for node in nodes:
        if len(node.inputs) != 1 or node.inputs[0] is None or len(node.outputs) != 1:
            raise invalid(node, "it takes one input and gives one output; its scales are attributes")
        settings = _settings(node)
        node.attributes.clear()
        for name, value in _NORMALISERS[node.op_type](node, settings).items():
            node.attributes[name] = ir.AttrFloat32(name, float(value))
    if nodes:
        model.opset_imports.setdefault("", 13)
        NameFixPass()(model)


def _settings(node: ir.Node) -> dict[str, Any]:
    """The attributes by their new names. The old name of a scale or shift has a capital."""
    defaults = _DEFAULTS[node.op_type]
    old_names = {name.capitalize(): name for name in defaults if name.startswith(("scale", "shift"))}
    given: dict[str, Any] = {}
    for spelling, attribute in node.attributes.items():
        name = old_names.get(spelling, spelling)
        if name not in defaults:
            raise invalid(node, f"unknown attribute '{spelling}'; it has {', '.join(defaults)}")
        value = attribute.value
        if isinstance(defaults[name], str):
            continue
        if value is None:
            raise invalid(node, f"the value of attribute '{spelling}' is missing; give one or leave it out")
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise invalid(node, f"attribute '{spelling}' must be one finite number, not {value!r}")
        if given.setdefault(name, value) != value:
            raise invalid(node, f"attributes '{name.capitalize()}' and '{name}' disagree; keep one of them")
        if name.startswith("scale") and value == 0:
            raise invalid(node, f"attribute '{spelling}' must not be 0")
    return defaults | given


def _scale_and_shift(node: ir.Node, settings: dict[str, Any]) -> dict[str, float]:
    shift = math.trunc(settings["shift"])
    if not 0 <= shift <= 255:
        raise invalid(node, f"attribute 'shift' must be from 0 to 255, not {settings['shift']:g}")
    return {"scale": settings["scale"], "shift": shift}


def _quantize(node: ir.Node, settings: dict[str, Any]) -> dict[str, float]:
    attributes = _scale_and_shift(node, settings)
    integer = (
        ir.DataType.INT8 if settings["is_negative_input"] and not attributes["shift"] else ir.DataType.UINT8
    )
    _set_like(node, _example(node, ir.DataType.BFLOAT16 if settings["bfloat16"] else integer))
    return attributes


def _requantize(node: ir.Node, settings: dict[str, Any]) -> dict[str, float]:
    """Not a dequantize and a quantize: the offset is rounded by itself, and a negative one is dropped."""
    scale_in, scale_out, shift_in, shift_out = (
        np.float32(settings[name]) for name in _DEFAULTS["requantize"]
    )
    with np.errstate(all="ignore"):
        ratio = np.float32(1) / (scale_in / scale_out)
    if not np.isfinite(ratio):
        raise invalid(node, "the ratio of 'scale_out' to 'scale_in' does not fit float32")
    offset = math.floor(float(np.clip(shift_out - ratio * shift_in, 0, 255)) + 0.5)
    _set_like(node, _example(node, ir.DataType.UINT8) if shift_in or shift_out else node.inputs[0])
    return {"scale": float(ratio), "shift": offset, "shift_in": float(shift_in)}


def _example(node: ir.Node, dtype: ir.DataType) -> ir.Value:
    constant = ir.node("Constant", [], {"value": ir.tensor(np.zeros((), dtype.numpy()))})
    node.prepend(constant)
    return constant.outputs[0]


def _set_like(node: ir.Node, like: ir.Value | None) -> None:
    node.resize_inputs(2)
    node.replace_input_with(1, like)


_NORMALISERS = {"quantize": _quantize, "dequantize": _scale_and_shift, "requantize": _requantize}
