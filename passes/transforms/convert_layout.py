"""Give convolutions and pools the data and kernel layouts that a target wants.

    Conv(x, w)  ->  Transpose(hilt.Conv(Transpose(x), Transpose(w)))

`sink_transposes` then cancels the transposes between neighbouring layers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from ..graph.builder import Builder
from ..graph.domain import DOMAIN
from ..graph.helpers import attribute, inverse, rank_of
from ..graph.rewrite import rewrite

_ONNX_DATA = "NCHW"
_ONNX_KERNELS = {"Conv": "OIHW", "ConvTranspose": "IOHW"}
_DEFAULT_KERNELS = {"NHWC": dict.fromkeys(_ONNX_KERNELS, "OHWI"), "NCHW": _ONNX_KERNELS}
_POOLS = ("MaxPool", "AveragePool")


@dataclass(frozen=True)
class Layout:
    """Axis orders, spelt for two spatial axes. I and O are the op's input and output channels."""

    data: str = "NHWC"
    kernel: str = "default"


CHANNELS_LAST = dict.fromkeys((*_ONNX_KERNELS, *_POOLS), Layout())


def convert_layout(model: ir.Model, layouts: Mapping[str, Layout] = CHANNELS_LAST) -> None:
    for op, layout in layouts.items():
        if op not in CHANNELS_LAST:
            raise ValueError(f"{op} has no layout; those that have one are {', '.join(CHANNELS_LAST)}")
        if layout.data not in _DEFAULT_KERNELS:
            raise ValueError(f"the data layout of {op} must be NHWC or NCHW, not {layout.data!r}")
        if layout.kernel != "default" and sorted(layout.kernel) != sorted("OIHW"):
            raise ValueError(f"the kernel layout of {op} must be an order of OIHW, not {layout.kernel!r}")
    rewrite(model, {op: partial(_convert, layout) for op, layout in layouts.items()})


def spelt_for(layout: str, rank: int) -> str:
    """A layout for 1 or 3 spatial axes: NHWC becomes NWC or NDHWC."""
    return layout.replace("H", {3: "", 4: "H", 5: "DH"}[rank])


def permutation(source: str, target: str) -> list[int]:
    return [source.index(axis) for axis in target]


def _convert(layout: Layout, b: Builder, node: ir.Node, x: ir.Value, *parameters: ir.Value) -> ir.Value:
    rank = rank_of(x)
    data = spelt_for(layout.data, rank)
    to_data = permutation(spelt_for(_ONNX_DATA, rank), data)
    attributes: dict[str, Any] = {name: attribute(node, name) for name in ("strides", "pads", "dilations")}
    attributes |= {"data_layout": data, "to_channels_first": inverse(to_data), "from_channels_first": to_data}
    if node.op_type in _POOLS:
        attributes["kernel_shape"] = attribute(node, "kernel_shape")
    else:
        default = _DEFAULT_KERNELS[layout.data][node.op_type]
        kernel = spelt_for(default if layout.kernel == "default" else layout.kernel, rank)
        to_kernel = permutation(spelt_for(_ONNX_KERNELS[node.op_type], rank), kernel)
        parameters = (b.transpose(parameters[0], to_kernel), *parameters[1:])
        attributes |= {"kernel_layout": kernel, "to_onnx_kernel": inverse(to_kernel)}
        attributes |= {name: attribute(node, name) for name in ("group", "output_padding")}
    result = b(f"{DOMAIN}.{node.op_type}", b.transpose(x, to_data), *parameters, **attributes)
    return b.transpose(result, inverse(to_data))
