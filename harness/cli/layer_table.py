"""The table that `hilt check --layers` prints."""

from collections.abc import Sequence

from ..layers import Layer
from ..text import printable

_FIGURES = ("estimated cycles", "share", "SRAM bytes")


def layer_table(layers: Sequence[Layer]) -> list[str]:
    """The name comes last, since a TFLite file's may be hundreds of characters long."""
    total = sum(layer.estimated_cycles or 0 for layer in layers)
    rows = [(*_FIGURES, "runs on", "op", "layer")]
    for layer in layers:
        figures = "", "", ""
        if (cycles := layer.estimated_cycles) is not None:
            figures = f"{cycles:,}", f"{cycles / (total or 1):.1%}", f"{layer.sram_bytes or 0:,}"
        place = "device" if layer.on_device else "host"
        rows.append((*figures, place, _one_line(layer.op), _one_line(layer.name)))
    columns = [_aligned(column) for column in zip(*rows, strict=True) if any(column[1:])]
    return ["  ".join(["", *row]).rstrip() for row in zip(*columns, strict=True)]


def _aligned(column: Sequence[str]) -> list[str]:
    width = max(map(len, column))
    return [cell.rjust(width) if column[0] in _FIGURES else cell.ljust(width) for cell in column]


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
