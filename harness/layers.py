"""A program's layers, in the source's names."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from hilt.passes.base.program import Program, Segment
from hilt.targets.engine import Cost, Engine
from hilt.targets.formats import format_of

_SPLIT_COUNT = re.compile(r"\[\d+\]\Z")
"""What splitting a model appends to each name, to tell the nodes of one source apart."""


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    on_device: bool = True
    estimated_cycles: int | None = None
    sram_bytes: int | None = None


def layers_of(program: Program, engine: Engine) -> list[Layer]:
    program = program.within or program
    if program.file and not format_of(program.file).is_compiled:  # whose layers are known, and its costs
        on_cpu = {(each.node, each.op) for each in program.host_nodes}
        layers = _layers_in(program.file, engine, False)
        return [Layer(x.name, x.op, False) if (x.name, x.op) in on_cpu else x for x in layers]
    is_split = bool(program.host_nodes) and not program.file
    return [layer for segment in program.segments for layer in _layers_in(segment, engine, is_split)]


def _layers_in(segment: Segment, engine: Engine, is_split: bool) -> Iterator[Layer]:
    """All the operators of one name and op are one layer, which stands where the first of them does."""
    costs = engine.costs(segment) if segment.on_device else None
    layers: dict[tuple[str, str], Cost] = {}
    for origin in dict.fromkeys(filter(None, format_of(segment).origins(segment))):
        name, op = origin
        layer = _SPLIT_COUNT.sub("", name) if is_split else name, op
        layers[layer] = layers.get(layer, Cost()) + (costs or {}).get(origin, Cost())
    for (name, op), cost in layers.items():
        yield Layer(name, op, segment.on_device, **({} if costs is None else asdict(cost)))
