"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hilt.passes.capabilities import Capabilities
from hilt.passes.program import Array, Program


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
    """The name and driver of a GPU that ran it, with "software" or "CPU" where it was no GPU."""


class Engine(ABC):
    """One way to run programs for one platform."""

    name: str
    """PLATFORM:ENGINE, such as "corstone-300:model"."""

    description: str
    """What really runs, in a few words."""

    capabilities: Capabilities

    def prepare(self, program: Program) -> None:  # noqa: B027
        """Do what `run` will need and the device is not needed for, such as compiling. Safe to skip."""

    @abstractmethod
    def run(self, program: Program, inputs: Sequence[Array]) -> Execution:
        """Compile `program` if it needs that, and run it once.

        A program with state goes on from its last run on this engine, whatever else ran in between.
        A run that raises leaves the state as it was.
        """

    def take_log(self) -> str:
        """What its simulator or board has printed since the last call."""
        return ""

    def close(self) -> None:  # noqa: B027  (engines that hold nothing need not override it)
        """Release the device."""
