"""Makes a program of the steps that a compiled file takes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeVar

from ..base.errors import Refusal
from ..base.program import Array, Program, Segment

_Place = TypeVar("_Place", bound=Hashable)


class Step(NamedTuple):
    """A segment, with the places that it reads and writes. A place may be written many times."""

    segment: Segment
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    passing: Sequence[Hashable] = ()
    """Those of both that must come out as they went in."""


def program_of(
    file: Segment,
    inputs: Sequence[_Place],
    steps: Sequence[Step],
    outputs: Sequence[_Place],
    first_value: Callable[[_Place], Array],
    host_nodes: Iterable[Refusal],
) -> Program:
    """A place that is read before it is written keeps its value from run to run."""
    written: set[Hashable] = set(inputs)
    state: dict[Hashable, None] = {}
    for step in (*steps, Step(file, outputs, ())):
        state |= dict.fromkeys(place for place in step.reads if place not in written)
        written.update(step.writes)
    fresh = count()
    numbers = {place: next(fresh) for place in (*inputs, *state)}
    segments, total = [], sum(bool(step.segment.title) for step in steps)
    places = count(1)
    passed: dict[int, int] = {}
    for segment, reads, writes, passing in steps:
        read, before = tuple(numbers[place] for place in reads), [numbers[place] for place in passing]
        numbers.update(zip(writes, own := tuple(next(fresh) for _ in writes), strict=True))
        passed.update(zip((numbers[place] for place in passing), before, strict=True))
        title = segment.title and f"{next(places)} of {total}, {segment.title}"
        segments.append(replace(segment, title=title, reads=read, writes=own))
    return Program(
        tuple(segments),
        tuple(port.name for port in file.outputs),
        tuple(numbers[place] for place in outputs),
        tuple(host_nodes),
        frozenset(port.position for port in file.outputs if port.device_dtype.kind == "f"),
        file,
        tuple(first_value(place) for place in state),  # type: ignore[arg-type]
        tuple(numbers[place] for place in state),
        passed,
    )
