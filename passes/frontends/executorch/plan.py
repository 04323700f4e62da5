"""A method as steps that pass each other tensors, with its ports at the edges of its integer core."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hilt.passes.base.program import Array, Port, Segment

from . import kernels
from .delegates import segment_of
from .file import Delegate, Kernel, Method, PteFile
from .quantizers import Quantizer, TorchQuantization, grid_of, quantizer_of
from .tables import Malformed, parsing
from .values import Tensor, tensors_in


class Slot(NamedTuple):
    """A place in memory, as it is after so many writes in a run."""

    place: Hashable
    version: int


@dataclass(frozen=True)
class Step:
    reads: tuple[Slot, ...]
    writes: tuple[Slot, ...]
    work: Segment | Callable[[Sequence[Array]], list[Array]]
    """A delegate's segment, or what the host does."""

    origin: tuple[str, str] | None = None
    """Its name and op, unless it only converts between others."""

    kernel: Kernel | None = None
    quantizer: Quantizer | None = None


class Plan:
    def __init__(self, file: PteFile, name: str) -> None:
        self._file, self._name = file, name
        self._versions, self._latest = Counter[Hashable](), dict[Hashable, Tensor]()
        self.steps: list[Step] = []
        self.state: dict[Slot, Tensor] = {}
        """What is read before it is written."""

        self.reads_parts = False
        """Whether a tensor lies in a part of another's memory, which the steps cannot say."""

        method = file.method(name)
        self._inputs, self._outputs = (tensors_in(list(each)) for each in (method.inputs, method.outputs))
        inputs = list(map(self._write, self._inputs))
        self._add_calls(method)
        outputs = list(map(self._read, self._outputs))
        self.reads_parts |= self._has_state_within_another()
        self.last_writes = {slot: Slot(slot.place, self._versions[slot.place]) for slot in self.state}
        readers: dict[Slot, list[Step | None]] = {
            slot: [None] for slot in (*outputs, *self.last_writes.values())
        }
        for step in self.steps:
            for slot in step.reads:
                readers.setdefault(slot, []).append(step)
        writers = {slot: step for step in self.steps for slot in step.writes}
        self.inputs = [self._input(*each, readers) for each in enumerate(inputs)]
        self.outputs = [self._output(*each, writers) for each in enumerate(outputs)]
        """Each port, with where its values lie in the device's type."""

    def needed_for(self, outputs: Sequence[Slot]) -> list[int]:
        """The indices of the steps that these outputs or the state depend on."""
        wanted, found = {*outputs, *self.last_writes.values()}, []
        given = {slot for _, slot in self.inputs}
        for index, step in reversed(list(enumerate(self.steps))):
            if not wanted.isdisjoint(step.writes) and given.isdisjoint(step.writes):
                wanted.update(step.reads)
                found.append(index)
        return found[::-1]

    def _add_calls(self, method: Method) -> None:
        counts = Counter[str]()
        for call in method.calls:
            op = (
                call.backend
                if isinstance(call, Delegate)
                else ".".join(filter(None, (call.name, call.overload)))
            )
            short = "delegate" if isinstance(call, Delegate) else call.name.rpartition(":")[2]
            origin = f"{short}_{counts[short]}" if counts[short] else short, op
            counts[short] += 1
            if isinstance(call, Delegate):
                self._add_delegate(call, origin)
            elif quantizer := quantizer_of(call):
                slots = (self._read(quantizer.operand),), (self._write(quantizer.result),)
                self.steps.append(Step(*slots, partial(_each, quantizer.apply), quantizer=quantizer))
            else:
                reads = tuple(map(self._read, kernels.read_by(call)))
                writes = tuple(map(self._write, kernels.written_by(call)))
                self.steps.append(Step(reads, writes, partial(kernels.run, call), origin, call))

    def _add_delegate(self, call: Delegate, origin: tuple[str, str]) -> None:
        segment, tensors, unpackers = segment_of(call, self._file.named_data, origin)
        reads = tuple(map(self._read, tensors[: len(segment.inputs)]))
        writes = tuple(map(self._write, outputs := tensors[len(segment.inputs) :]))
        self.steps.append(Step(reads, writes, segment, origin))
        for slot, tensor, unpack in zip(writes, outputs, unpackers, strict=True):
            if unpack:
                self.steps.append(Step((slot,), (self._write(tensor),), partial(_each, unpack)))

    def _write(self, tensor: Tensor) -> Slot:
        if tensor.is_constant:
            raise Malformed("it writes to a constant")
        self._versions[tensor.place] += 1
        self._latest[tensor.place] = tensor
        return Slot(tensor.place, self._versions[tensor.place])

    def _read(self, tensor: Tensor) -> Slot:
        slot, base = (
            Slot(tensor.place, self._versions[tensor.place]),
            self._latest.setdefault(tensor.place, tensor),
        )
        self.reads_parts |= (base.dtype, base.size) != (tensor.dtype, tensor.size)
        if not slot.version and (slot not in self.state or tensor.data):
            self.state[slot] = tensor
        return slot

    def _has_state_within_another(self) -> bool:
        spans = sorted((*place, x.nbytes) for place, x in self._latest.items() if isinstance(place, tuple))
        return any(
            Slot((memory, offset), 0) in self.state and before[0] == memory and offset < before[1] + before[2]
            for before, (memory, offset, _) in pairwise(spans)
        )

    def _input(self, position: int, slot: Slot, readers: dict[Slot, list[Step | None]]) -> tuple[Port, Slot]:
        tensor, first, *others = self._inputs[position], *readers.get(slot, [None])
        if first and (quantizer := first.quantizer) and quantizer.quantizes and not others:
            port = _port("input", position, tensor, quantizer.result, quantizer.grid)
            slot = first.writes[0]
        else:
            port = _port("input", position, tensor, tensor, self._stated_grid("input", position, tensor))
        if tensor.is_row_major:
            return port, slot
        given, stored = Slot(port.name, 1), replace(tensor, dtype=port.device_dtype)
        self.steps = [
            Step((given,), (slot,), partial(_each, stored.stored)),
            *(x for x in self.steps if slot not in x.writes),
        ]
        return port, given

    def _output(self, position: int, slot: Slot, writers: dict[Slot, Step]) -> tuple[Port, Slot]:
        tensor, last = self._outputs[position], writers.get(slot)
        if last and (quantizer := last.quantizer) and not quantizer.quantizes:
            port, slot = _port("output", position, tensor, quantizer.operand, quantizer.grid), last.reads[0]
        else:
            port = _port("output", position, tensor, tensor, self._stated_grid("output", position, tensor))
        if tensor.is_row_major:
            return port, slot
        self.steps.append(Step((slot,), (given := Slot(port.name, 1),), partial(_each, tensor.logical)))
        return port, given

    def _stated_grid(self, role: str, position: int, tensor: Tensor) -> TorchQuantization | None:
        """The passes that give a method integer ports leave their scales in methods of their own."""
        for prefix in (f"{self._name}_", "")[: 2 if tensor.dtype.kind in "iu" else 0]:
            names = (f"{prefix}{role}{position}_{part}" for part in ("scale", "zp", "quant_min", "quant_max"))
            scale, zero_point, least, most = map(self._file.constant, names)
            if least is None:
                least, most = np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
            if grid := grid_of(scale, zero_point, least, most, tensor.dtype):
                return grid
        return None


@lru_cache(maxsize=2)
def plan_of(data: bytes, method: str) -> Plan:
    """For a file that has been opened before, or that a bundle holds."""
    with parsing(path := Path("program.pte")):
        return Plan(PteFile(path, memoryview(data)), method)


def _each(convert: Callable[[Array], Array], inputs: Sequence[Array]) -> list[Array]:
    return list(map(convert, inputs))


def _port(role: str, position: int, outer: Tensor, core: Tensor, grid: TorchQuantization | None) -> Port:
    return Port(f"{role}_{position}", position, outer.shape, outer.dtype, core.dtype, grid)
