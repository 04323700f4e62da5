"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.program import Array, Segment


@dataclass(frozen=True)
class Execution:
    """What one run of a program gave."""

    outputs: list[Array]
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Figures such as `sram_bytes`. The name of one that was not measured starts with `estimated_`."""

    unwritten: Mapping[int, int] = field(default_factory=dict)
    """By output index, how many values the device never wrote. Outputs that are whole have no entry."""

    unchanged: frozenset[int] = frozenset()
    """Outputs that hold what lay there before the run, such as an input. If wrong, they were not written."""

    device: str = ""
    """Its name in the lab file, or a GPU's name and driver, with "software" or "CPU" where it was no GPU."""

    resets: int = 0
    """How often the device reset itself on the way, so that the inference started over."""


def require_inputs(segment: Segment, inputs: Sequence[Array]) -> None:
    """Devices read the bytes whatever their type, so a slip would pass unseen."""
    for port, array in zip(segment.inputs, inputs, strict=True):
        if (array.dtype, array.shape) != (port.device_dtype, port.shape):
            raise ValueError(
                f"input '{port.name}' is {array.dtype}{list(array.shape)}, "
                f"but the program takes {port.device_dtype}{list(port.shape)}"
            )


class Engine(ABC):
    """One way to run programs for one platform."""

    name: str
    """PLATFORM:ENGINE, such as "corstone-300:model"."""

    description: str
    """What really runs, in a few words."""

    capabilities: Capabilities

    runs_npu_model: bool = False
    """Whether its NPU is hilt's model of one."""

    _states: dict[bytes, Any] | None = None
    """In an engine that keeps state: by a program's bytes, a mapping with what its last run left."""

    def prepare(self, segment: Segment) -> None:  # noqa: B027
        """Do what `run` will need and the device is not needed for, such as compiling. Safe to skip."""

    @abstractmethod
    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        """Compile `program` if it needs that, and run it once.

        A program with state goes on from its last run on this engine, whatever else ran in between.
        A run that raises leaves the state as it was.
        """

    def state_of(self, segment: Segment) -> Mapping[Any, bytes]:
        """Empty for a program that has none, or has not run."""
        return dict((self._states or {}).get(segment.data, {}))

    def set_state(self, segment: Segment, state: Mapping[Any, bytes]) -> None:
        """Go on from the `state_of` an engine that compiles alike."""
        if self._states is not None:
            self._states.pop(segment.data, None)
            if state:
                self._states[segment.data] = dict(state)

    def staying(self) -> AbstractContextManager[None]:
        """While in this, programs run on the device that ran the last one."""
        return nullcontext()

    def witness(self) -> "Engine | None":
        """hilt's model of the NPU that ran last, compiling alike, if that is another engine."""
        return None

    def release(self) -> None:  # noqa: B027
        """Let go of whatever keeps others from the device. The next run takes it again. Never raises."""

    def take_log(self) -> str:
        """What its simulator or board has printed since the last call."""
        return ""

    def close(self) -> None:  # noqa: B027  (engines that hold nothing need not override it)
        """Release the device."""
