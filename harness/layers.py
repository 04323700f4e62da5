"""A program's layers, in the source's names."""

from dataclasses import dataclass

from hilt.passes.base.program import Program
from hilt.targets.engine import Engine


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    on_device: bool = True
    estimated_cycles: int | None = None
    sram_bytes: int | None = None


def layers_of(program: Program, engine: Engine) -> list[Layer]:
    raise NotImplementedError
