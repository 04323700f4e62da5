"""Cuts a TOSA file between its layers. Arm's serializer can abort, so the worker does the reading."""

import re
from collections.abc import Sequence
from pathlib import Path

from hilt.passes.cutting import Cutter, Unit
from hilt.passes.frontends.tosa import open_tosa
from hilt.passes.program import Array, Program

from .worker import run_isolated

_TOOL = "the TOSA serializer"


class TosaCutter(Cutter):
    def __init__(self, program: Program, inputs: Sequence[Array]) -> None:
        self._data = program.data
        arrays = {port.name: array for port, array in zip(program.inputs, inputs, strict=True)}
        units = run_isolated(_read_units, program.data, tool=_TOOL)
        super().__init__(units, arrays, [port.name for port in program.outputs])

    def _program(self, start: int, stop: int, inputs: Sequence[str], outputs: Sequence[str]) -> Program:
        written = {name for unit in self.units[start:stop] for name in unit.writes}
        data = run_isolated(_write_part, self._data, written, inputs, outputs, tool=_TOOL)
        return open_tosa(Path("part.tosa"), data).program


def _read_units(data: bytes) -> list[Unit]:
    """A RESCALE stays with the operator before it, as a compiler fuses them, and so do those of one node."""
    from .ethosu.tosa_file import TosaFile

    operators = TosaFile(data).operators
    constants = {name for each in operators if each.op.startswith("CONST") for name in each.outputs}
    units: list[Unit] = []
    for operator in (each for each in operators if constants.isdisjoint(each.outputs)):
        source = (re.sub(r"#\d+$", "", operator.outputs[0]), operator.op)
        reads, writes = tuple(x for x in operator.inputs if x not in constants), tuple(operator.outputs)
        if units:
            last = units[-1]
            is_rescaled = operator.op == "RESCALE" and operator.inputs[0] in last.writes
            if last.sources[0][0] == source[0] or (is_rescaled and "#" not in operator.outputs[0]):
                source = (
                    source if last.sources[0][1] in ("RESCALE", "RESHAPE", "TRANSPOSE") else last.sources[0]
                )
                reads, writes = units.pop().reads + reads, last.writes + writes
        units.append(Unit((source,), reads, writes))
    return units


def _write_part(data: bytes, written: set[str], inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    from .ethosu.tosa_file import TosaFile

    file = TosaFile(data)
    read = {name for each in file.operators if not written.isdisjoint(each.outputs) for name in each.inputs}
    wanted = written | (read - set(inputs))  # the constants too
    return file.write(
        [each for each in file.operators if not wanted.isdisjoint(each.outputs)], inputs, outputs
    )
