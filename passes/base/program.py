"""A deployable program, and how arrays cross its edge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, Refusal

Array = NDArray[Any]

Signature = Sequence[tuple[str, np.dtype[Any]]]
"""The names and types of the source model's inputs, or of its outputs."""

Origins = tuple[tuple[str, str] | None, ...]
"""For each operator of a file, in order: the name and op of its layer in the source. None for a constant."""

WHOLE_GRAPH = "ONNX graph"
"""The op of a refusal from a runtime, which names no node of the source."""


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point)"""

    scale: float
    zero_point: int

    def quantize(self, real: Array, dtype: np.dtype[Any]) -> Array:
        """Round as ONNX's QuantizeLinear does: divide in float32, ties to even, then add the zero point."""
        limits = np.iinfo(dtype)
        with np.errstate(over="ignore"):
            steps = np.rint(real.astype(np.float32) / np.float32(self.scale)).astype(np.float64)
        return np.asarray(np.clip(steps + self.zero_point, limits.min, limits.max)).astype(dtype)

    def dequantize(self, stored: Array) -> Array:
        return np.asarray(
            (stored.astype(np.int64) - self.zero_point).astype(np.float32) * np.float32(self.scale)
        )


@dataclass(frozen=True)
class Port:
    """An input or output of a program, or of a segment."""

    name: str
    position: int
    """Its place among the source model's inputs or outputs. A segment omits inputs that it does not read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """The source model's type."""

    device_dtype: np.dtype[Any]
    quantization: Quantization | None = None
    """What the device's integers mean. Arrays are scaled by it only where `dtype` is a float."""

    def to_device(self, array: Array) -> Array:
        if array.dtype == self.device_dtype:
            return array
        if self.quantization and self.dtype.kind == "f":
            if np.isnan(array).any():
                raise InputError(f"input '{self.name}' holds NaN, which has no quantized value; replace it")
            return self.quantization.quantize(array, self.device_dtype)
        with np.errstate(over="ignore"):
            converted = array.astype(self.device_dtype)
        lossy = np.isinf(converted) != np.isinf(array) if self.dtype.kind == "f" else converted != array
        if np.any(lossy):
            raise InputError(
                f"input '{self.name}' holds {array[lossy].flat[0]}, which does not fit the device's "
                f"{self.device_dtype}; use smaller values"
            )
        return converted

    def from_device(self, array: Array) -> Array:
        if self.quantization and self.dtype.kind == "f":
            array = self.quantization.dequantize(array)
        return array.astype(self.dtype)


@dataclass(frozen=True)
class CompilerOptions:
    """What the user asks of the device's compiler. An engine without one takes none."""

    sram_bytes: int | None = None
    flags: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()
    """The name and text of each file that the flags name, as it was when the model was deployed."""

    must_fit: bool = True
    """False only for a replay, which runs what was recorded whatever the limit on its memory."""


@dataclass(frozen=True)
class Segment:
    """Engines take one array per input port and return one per output port, in `device_dtype` and `shape`."""

    format: str
    """The name of a record in `targets/formats/`."""

    data: bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    compiler: CompilerOptions = CompilerOptions()

    on_device: bool = True
    """The host's segments have no ports, since their shapes may follow the data."""

    origins: Origins = ()
    """Left empty where the file itself tells. Ask the segment's format."""

    entry: str = ""
    """Which method or part of `data` it is, in its format's words, where the file holds several."""

    title: str = field(default="", compare=False)
    """For messages, where it is a part of a file."""

    reads: tuple[int, ...] = field(default=(), compare=False)
    writes: tuple[int, ...] = field(default=(), compare=False)
    """In a program, the numbers of its tensors, by the position of each port."""

    @property
    def identity(self) -> object:
        """Equal for segments that are compiled alike, and so share a model's state."""
        return self.data, self.entry, self.compiler


@dataclass(frozen=True)
class Program:
    """Segments that run in order, and pass on numbered tensors. The first numbers are the model's inputs."""

    segments: tuple[Segment, ...]
    output_names: tuple[str, ...]
    output_tensors: tuple[int, ...]
    host_nodes: tuple[Refusal, ...] = ()
    after_quantization: frozenset[int] = frozenset()
    """The positions of the outputs that the host computes from what the device has quantized."""

    file: Segment | None = None
    """The file that is deployed as it is, if these are its parts. Its ports are the program's."""

    first_state: tuple[Array, ...] = field(default=(), compare=False)
    next_state: tuple[int, ...] = ()
    """What the host keeps of that file between runs: tensors that follow the inputs, and their successors."""

    passed_through: Mapping[int, int] = field(default_factory=dict, compare=False)
    """For each tensor that only lies in a segment's memory while that runs, its number from before."""

    metrics: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The compiler's figures for that file, if hilt has compiled it."""

    within: "Program | None" = field(default=None, compare=False)
    """The parts of a file that the device's own runtime runs as one segment, if hilt can follow them."""

    @property
    def has_state(self) -> bool:
        first = len(self.file.inputs) if self.file else 0
        return self.next_state != tuple(range(first, first + len(self.next_state)))

    @classmethod
    def whole(cls, segment: Segment, input_count: int) -> "Program":
        """A model that runs on the device in one piece."""
        writes = tuple(range(input_count, input_count + len(segment.outputs)))
        placed = replace(segment, reads=tuple(range(input_count)), writes=writes)
        return cls((placed,), tuple(port.name for port in segment.outputs), writes)
