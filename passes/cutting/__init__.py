"""Cutting a deployed program between its layers, so that a part of it can run on its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..base.program import Array, Segment


@dataclass(frozen=True)
class Unit:
    """One layer: the work between tensors that the device stores. Tensors go by the cutter's names."""

    sources: tuple[tuple[str, str], ...]
    """The name and operator of each source node in it, the main one first."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """A program for some layers. A port's position is its tensor's place in `inputs` or `outputs`."""

    segment: Segment
    inputs: Sequence[str]
    outputs: Sequence[str]

    def device_inputs(self, known: Mapping[str, Array]) -> list[Array]:
        return [port.to_device(known[self.inputs[port.position]]) for port in self.segment.inputs]

    def named(self, stored: Sequence[Array]) -> dict[str, Array]:
        pairs = zip(self.segment.outputs, stored, strict=True)
        return {self.outputs[port.position]: port.from_device(array) for port, array in pairs}


class Cutter(ABC):
    def __init__(self, units: Sequence[Unit], inputs: Mapping[str, Array], outputs: Sequence[str]) -> None:
        """`units` are in an order in which they can run; `inputs` are what the whole program was given."""
        self.units, self.inputs = units, inputs
        self._last_read = {name: index for index, unit in enumerate(units) for name in unit.reads}
        self._last_read |= dict.fromkeys(outputs, len(units))

    def results(self, start: int, stop: int) -> list[str]:
        """All that the layers from `start` to before `stop` hand on. Their errors have no other way out."""
        written = (name for unit in self.units[start:stop] for name in unit.writes)
        return [name for name in written if self._last_read.get(name, -1) >= stop]

    def part(self, start: int, stop: int, outputs: Sequence[str] | None = None) -> Part:
        units = self.units[start:stop]
        written = {name for unit in units for name in unit.writes}
        inputs = list(dict.fromkeys(name for unit in units for name in unit.reads if name not in written))
        outputs = outputs or self.results(start, stop)
        return Part(self._segment(start, stop, inputs, outputs), inputs, outputs)

    @abstractmethod
    def _segment(self, start: int, stop: int, inputs: Sequence[str], outputs: Sequence[str]) -> Segment: ...
