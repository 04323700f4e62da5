"""Cuts a TOSA file between its layers. Arm's serializer can abort, so the worker does the reading."""

from collections.abc import Sequence
from pathlib import Path

from hilt.passes.base.program import Array, Origins, Segment
from hilt.passes.base.worker import run_isolated
from hilt.passes.cutting import Cutter, Unit
from hilt.passes.frontends.tosa.open import open_tosa

_TOOL = "the TOSA serializer"
_NOT_WORK = ("RESCALE", "RESHAPE", "TRANSPOSE")


class TosaCutter(Cutter):
    def __init__(self, segment: Segment, inputs: Sequence[Array]) -> None:
        self._data = segment.data
        units, input_names, output_names = run_isolated(_read, segment.data, tool=_TOOL)
        super().__init__(units, dict(zip(input_names, inputs, strict=True)), output_names)

    def _segment(self, start: int, stop: int, inputs: Sequence[str], outputs: Sequence[str]) -> Segment:
        written = {name for unit in self.units[start:stop] for name in unit.writes}
        data = run_isolated(_write_part, self._data, written, inputs, outputs, tool=_TOOL)
        return open_tosa(Path("part.tosa"), data).segment


def origins_in(data: bytes) -> Origins:
    """For a file that came with no source, whose layers are named after their tensors."""
    return run_isolated(_origins, data, tool=_TOOL)


def _origins(data: bytes) -> Origins:
    from hilt.passes.frontends.tosa.file import TosaFile

    layers = {name: unit.sources[0] for unit in _read(data)[0] for name in unit.writes}
    return tuple(layers.get(each.outputs[0]) if each.outputs else None for each in TosaFile(data).operators)


def _read(data: bytes) -> tuple[list[Unit], list[str], list[str]]:
    """The layers, the inputs and the outputs."""
    from hilt.passes.frontends.tosa.file import TosaFile

    file = TosaFile(data)
    constants = {name for each in file.operators if each.op.startswith("CONST") for name in each.outputs}
    units: list[Unit] = []
    for operator in (each for each in file.operators if constants.isdisjoint(each.outputs)):
        source = (operator.node, operator.op)
        reads = tuple(name for name in operator.inputs if name not in constants)
        unit = Unit((source,), reads, tuple(operator.outputs))
        units.append(_joined(units.pop(), unit) if units and _goes_on(units[-1], unit) else unit)
    return units, file.inputs, file.outputs


def _goes_on(before: Unit, unit: Unit) -> bool:
    """hilt names tensors after their node. In other files a RESCALE joins what it rescales, as in Vela."""
    name, op = unit.sources[0]
    if name != unit.writes[0]:
        return name == before.sources[0][0]
    return op == "RESCALE" and not set(before.writes).isdisjoint(unit.reads)


def _joined(before: Unit, unit: Unit) -> Unit:
    main = unit if before.sources[0][1] in _NOT_WORK and unit.sources[0][1] not in _NOT_WORK else before
    return Unit(main.sources, before.reads + unit.reads, before.writes + unit.writes)


def _write_part(data: bytes, written: set[str], inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    from hilt.passes.frontends.tosa.file import TosaFile

    file = TosaFile(data)
    read = {name for each in file.operators if not written.isdisjoint(each.outputs) for name in each.inputs}
    wanted = written | (read - set(inputs))  # the constants too
    return file.write(
        [each for each in file.operators if not wanted.isdisjoint(each.outputs)], inputs, outputs
    )
