"""The graphs that a check needs beside the program."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..user.rewrite import Rewrite


@dataclass
class KeptGraphs:
    """Serialized ONNX models that take the source's inputs. Each is None where a model has no use for it."""

    parts: bytes | None = None
    """Numbers the parts of each output."""

    wide_integers: bytes | None = None
    """Computes the results that the device holds in fewer bits than the source."""

    in_float: bytes | None = None
    quantized: bytes | None = None
    """The graphs that enter and leave quantization."""

    canonical: bytes | None = None
    """Of a model that is split, the graph that was split."""

    folded_inputs: tuple[int, ...] = ()
    """The positions of the inputs whose values the program and all these graphs hold as constants."""

    is_calibrated: bool = False
    """Whether any scale was measured on the samples, and not brought by the model."""

    rewrites: "tuple[Rewrite, ...]" = ()
    """What the user's passes did. A lowering that has any is never cached."""
