"""Where the windows of a convolution or pool lie, whatever its padding and ceiling modes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import attribute, rank_of, shape_of

from .movement import result_shape


@dataclass(frozen=True)
class Axis:
    """A window's way along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input: less than `after`, or more under `ceil_mode`."""
        return max((self.windows - 1) * self.stride + self.reach - self.before - self.size, 0)

    def taps(self) -> Array:
        """The input position of each tap of each window."""
        starts = np.arange(self.windows) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)


def spatial_rank(x: ir.Value) -> int:
    count = rank_of(x) - 2
    if not 1 <= count <= 3:
        raise Refused(f"it has {count} spatial axes, and TOSA has windows of 1 to 3")
    return count


def axes_of(node: ir.Node, x: ir.Value, kernel: tuple[int, ...]) -> list[Axis]:
    count = spatial_rank(x)
    mode = attribute(node, "auto_pad")
    strides, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and attribute(node, "pads")) or [0] * 2 * count
    axes = []
    for index, (size, windows) in enumerate(zip(shape_of(x)[2:], result_shape(node)[2:], strict=True)):
        before, after = pads[index::count]
        axis = Axis(size, kernel[index], strides[index], dilations[index], before, after, windows)
        if mode.startswith("SAME"):
            total = axis.overhang
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            axis = replace(axis, before=before, after=total - before)
        axes.append(axis)
    return axes


def spelt_out(axes: list[Axis]) -> dict[str, Any]:
    return {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "pads": [axis.before for axis in axes] + [axis.overhang for axis in axes],
    }


def has_exactly(node: ir.Node, attributes: dict[str, Any]) -> bool:
    return set(node.attributes) == set(attributes) and all(
        np.array_equal(attribute(node, name), value) for name, value in attributes.items()
    )
