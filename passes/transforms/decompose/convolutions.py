"""Convolutions, plain and transposed.

Their primitives have every attribute spelt out and a constant bias, and are dense or, in one and two
dimensions, depthwise.
"""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, is_constant, rank_of, shape_of
from hilt.passes.graph.rewrite import Rule

from .movement import result_shape
from .normalization import along_channels
from .window_geometry import axes_of, has_exactly, spatial_rank, spelt_out


def _conv(
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    weight: ir.Value,
    bias: ir.Value | None = None,
    *,
    keep_groups: bool = False,
) -> ir.Value | None:
    filters, depth, *kernel = shape_of(weight)
    groups, channels = attribute(node, "group"), shape_of(x)[1]
    if channels != depth * groups or filters % groups:
        raise Refused(f"its input has {channels} channels, but its weights are for {depth * groups}")
    return _primitive(b, node, x, weight, bias, spelt_out(axes_of(node, x, tuple(kernel))), keep_groups)


def _conv_transpose(
    b: Builder, node: ir.Node, x: ir.Value, weight: ir.Value, bias: ir.Value | None = None
) -> ir.Value | None:
    depth, _, *kernel = shape_of(weight)
    count, mode = spatial_rank(x), attribute(node, "auto_pad")
    if shape_of(x)[1] != depth or depth % attribute(node, "group"):
        raise Refused(f"its input has {shape_of(x)[1]} channels, but its weights are for {depth}")
    strides, dilations = (np.array(attribute(node, name) or [1] * count) for name in ("strides", "dilations"))
    sizes, wanted = np.array(shape_of(x)[2:]), np.array(result_shape(node)[2:])
    surplus = (sizes - 1) * strides + (np.array(kernel) - 1) * dilations + 1 - wanted
    extra = np.array(attribute(node, "output_padding") or [0] * count)
    if mode.startswith("SAME") and extra.any() and not attribute(node, "output_shape"):
        raise Refused(f"runtimes disagree on the size that {mode} with output_padding gives; state its pads")
    if mode.startswith("SAME") or attribute(node, "output_shape"):
        total = np.maximum(surplus + extra, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    else:
        before = np.array((mode == "NOTSET" and attribute(node, "pads")) or [0] * count)[:count]
    attributes = {
        "kernel_shape": kernel,
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "pads": [*before.tolist(), *np.maximum(surplus - before, 0).tolist()],
        "output_padding": np.maximum(before - surplus, 0).tolist(),
    }
    return _primitive(b, node, x, weight, bias, attributes)


def _primitive(
    b: Builder,
    node: ir.Node,
    x: ir.Value,
    weight: ir.Value,
    bias: ir.Value | None,
    geometry: dict[str, Any],
    keep_groups: bool = False,
) -> ir.Value | None:
    op, groups, filters = node.op_type, attribute(node, "group"), result_shape(node)[1]
    if bias is not None and shape_of(bias) != (filters,):
        raise Refused(f"it has {filters} output channels, but a bias of shape {list(shape_of(bias))}")
    attributes = geometry | {"group": groups}
    zeros = b.constant(np.zeros(filters, dtype_of(x)))
    if bias is not None and not is_constant(bias):
        return b("Add", b.wide(op, x, weight, zeros, **attributes), along_channels(b, bias, x))
    if groups > 1 and not keep_groups and (shape_of(x)[1] > groups or rank_of(x) == 5):

        def share(value: ir.Value, axis: int, group: int) -> ir.Value:
            width = shape_of(value)[axis] // groups
            return b.slice(value, axis, group * width, (group + 1) * width)

        parts = [
            b(op, share(x, 1, i), share(weight, 0, i), share(bias or zeros, 0, i), **geometry, group=1)
            for i in range(groups)
        ]
        return b.concat(parts, 1)
    return None if bias and has_exactly(node, attributes) else b(op, x, weight, bias or zeros, **attributes)


RULES: dict[str, Rule] = {"Conv": _conv, "ConvTranspose": _conv_transpose}
GROUPED_RULES: dict[str, Rule] = {"Conv": partial(_conv, keep_groups=True)}
"""For engines that take any number of groups."""
