"""What hilt needs to know of a deployable format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array, Origins, Program, Segment
from hilt.passes.cutting import Cutter

from .reference import Reference

if TYPE_CHECKING:
    from hilt.passes.frontends.executorch.ethosu import Stream


@dataclass(frozen=True)
class Piece:
    """One operator of a file, to be tried on a compiler by itself."""

    op: str
    node: str
    graphs: Sequence[bytes]
    """Files that hold little else. If a compiler takes any one of them, it takes the operator."""


class RawPorts:
    """A file's inputs and outputs as its runtime holds them: bytes, or None for what is no tensor."""

    def __init__(self, segment: Segment) -> None:
        self._ports = segment.outputs
        self.output_sizes: Sequence[int | None] = [
            math.prod(port.shape) * port.device_dtype.itemsize for port in segment.outputs
        ]

    def packed(self, inputs: Sequence[Array]) -> list[bytes | None]:
        return [array.tobytes() for array in inputs]

    def unpacked(self, outputs: Sequence[bytes]) -> list[Array]:
        """`outputs` has only the tensors."""
        pairs = zip(self._ports, outputs, strict=True)
        return [np.frombuffer(data, port.device_dtype).reshape(port.shape).copy() for port, data in pairs]


class Format(ABC):
    name: str
    """As `Segment.format` and a bundle give it."""

    title: str
    suffix: str
    """Of its file in a bundle."""

    lowered_suffix: str
    """Of what `hilt lower` writes, for a format that models are lowered to."""

    is_compiled = False
    """Whether the device's compiler has had it already."""

    keeps_variables = False
    """Whether hilt and its reference carry its variable tensors from one run to the next."""

    compiled_as: str | None = None
    """The format of what the compiler makes of it, if that may leave operators to the CPU."""

    steps_from_source = 0
    """How far it may be from a quantized source that computes in float, if it is made from such."""

    @abstractmethod
    def describe(self, is_quantized: bool) -> str:
        """Such as "a float ONNX graph"."""

    @abstractmethod
    def usual_target(self, is_quantized: bool) -> str:
        """One that runs it without a device."""

    @abstractmethod
    def reference(self, segment: Segment, model_name: str) -> Reference | None:
        """None if no host can run it. Raises a ConfigError if its reference is not installed."""

    def require_fit(self, segment: Segment, capabilities: Capabilities, model_name: str) -> None:
        """For a file that is deployed as it is."""
        if not capabilities.runs(self.name):
            is_quantized = all(port.device_dtype.kind != "f" for port in segment.outputs)
            takes = "TOSA" if capabilities.takes_tosa else "float graphs"
            reason = f"this engine runs {takes}, and {self.describe(is_quantized)} is deployed as it is"
            cure = f"Pass the float model, or run it on {self.usual_target(is_quantized)}."
            raise UnsupportedModel(capabilities.target, [Refusal(self.title, model_name, reason)], cure)

    def second_reference(self, first: Reference) -> Reference | None:
        """An independent one, to ask before a device is blamed for differing from `first`."""
        return None

    def cutter(self, segment: Segment, inputs: Sequence[Array]) -> Cutter | None:
        return None

    def origins(self, segment: Segment) -> Origins:
        return segment.origins

    def has_state(self, segment: Segment) -> bool:
        return False

    def unkept_variables(self, data: bytes) -> list[str]:
        """Those that the file writes, but hilt does not keep. Like the next two, for the worker process."""
        return []

    def pieces(self, data: bytes) -> Iterable[Piece]:
        """For a format whose compilers do not say which operator they refuse."""
        return ()

    def first_refused(self, data: bytes, is_refused: Callable[[bytes], bool]) -> tuple[str, str] | None:
        """The op and the node that end the shortest beginning of the graph which a compiler refuses."""
        return None

    def with_outputs_copied(self, data: bytes) -> bytes:
        """With a copy for each output that is also an input, if its compilers may need that."""
        return data

    def part_numbers(self, segment: Segment) -> Sequence[Array | None] | None:
        """For each output, the part that each of its values is joined from, if the file tells."""
        return None

    def parts(self, segment: Segment) -> Program | None:
        """For a compiled file that is more than one program for the device."""
        return None

    def raw_ports(self, segment: Segment) -> RawPorts:
        """For a runner, which takes the whole file. Raises an UnsupportedModel if none can run the entry."""
        return RawPorts(segment)

    def stream(self, segment: Segment) -> "Stream | None":
        """For an Ethos-U's program that comes without a TFLite file around it."""
        return None

    def narrowed(self, segment: Segment) -> bytes:
        """The file with nothing but the segment's `entry`."""
        return segment.data

    def intermediates(self, segment: Segment, runs: Sequence[Sequence[Array]]) -> Mapping[str, Array]:
        """By name, each tensor that its reference computes in the last of these runs, if it tells."""
        return {}

    def known_fault(self, segment: Segment) -> str | None:
        """A fault of its compiler that shows in the file itself."""
        return None

    def run_on_host(self, segment: Segment, inputs: Sequence[Array]) -> Sequence[Array]:
        """For a segment that is the host's share of a program."""
        raise NotImplementedError(f"no {self.title} segment runs on the host")
