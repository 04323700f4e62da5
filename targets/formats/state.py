"""Keeps a reference in step with a device on which a model's state lasts from run to run.

The reference never sees the device's state: it works its own out from the same inputs. Its interpreter stays
in the worker, so each input runs once, and the inputs stay here, for when that interpreter is lost.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import run_isolated

from ..engine import Engine
from . import format_of
from .reference import Invoke, Opener, Reference, explaining

_KEPT_INTERPRETERS = 8

_interpreters: dict[tuple[uuid.UUID, str, int], Invoke] = {}
"""In the worker, oldest first: by the id of a program's runs, the reference and the runs made so far."""


@dataclass
class _Runs:
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    inputs: list[list[Array]] = field(default_factory=list)
    followed: int = 0
    """How many of them the reference has made too."""

    witness: Engine | None = None
    witnessed: int = 0
    kept: Sequence[Array] | None = None


class StateTracker:
    """What one device has run, of the segments that have state."""

    def __init__(self) -> None:
        self._runs: dict[object, _Runs] = {}

    def add(self, segment: Segment, inputs: Sequence[Array], kept: Sequence[Array] | None = None) -> None:
        """The device has run `segment` on `inputs`, with the host if that has `kept` something."""
        if format_of(segment).has_state(segment):
            copies = [np.array(array, order="C") for array in inputs]
            runs = self._runs.setdefault(segment.identity, _Runs())
            runs.inputs.append(copies)
            runs.kept = kept

    def expected(self, reference: Reference, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        """The reference's outputs for the run that was added last."""
        runs = self._runs.get(segment.identity)
        if runs is None or reference.open is None:
            return reference.run_cached(segment, inputs)
        for start in (runs.followed, 0):
            arguments = (reference.open, reference.name, segment, runs.id, start, runs.inputs[start:])
            if outputs := run_isolated(_catch_up, *arguments, tool=reference.name):
                break
        runs.followed = len(runs.inputs)
        return [output.reshape(port.shape) for port, output in zip(segment.outputs, outputs, strict=True)]

    def modelled(self, witness: Engine, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        """The same from hilt's model of the NPU, which also works out a state of its own."""
        if (runs := self._runs.get(segment.identity)) is None:
            return witness.run(segment, inputs).outputs
        runs.witness = runs.witness or witness
        for arrays in runs.inputs[runs.witnessed :]:
            outputs = runs.witness.run(segment, arrays).outputs
            runs.witnessed += 1
        return outputs

    def kept(self, segment: Segment) -> Sequence[Array] | None:
        """What the host's segments of this file have left, if they have run."""
        return self._runs[segment.identity].kept if segment.identity in self._runs else None

    def earlier(self, segment: Segment) -> list[list[Array]]:
        """The inputs of the runs before the last, if the program has state."""
        return self._runs[segment.identity].inputs[:-1] if segment.identity in self._runs else []

    def clear(self) -> None:
        self._runs.clear()


def _catch_up(
    open_model: Opener, name: str, segment: Segment, runs: uuid.UUID, start: int, inputs: list[list[Array]]
) -> list[Array]:
    """In the worker: the last run's outputs, or nothing if no interpreter here has made `start` runs."""
    outputs: list[Array] = []
    with explaining(name):
        if start == 0:
            invoke = open_model(segment.data, len(segment.outputs))
        elif (runs, name, start) in _interpreters:
            invoke = _interpreters.pop((runs, name, start))
        else:
            return []
        for arrays in inputs:
            outputs = invoke(arrays)
    _interpreters[runs, name, start + len(inputs)] = invoke
    if len(_interpreters) > _KEPT_INTERPRETERS:
        del _interpreters[next(iter(_interpreters))]
    return outputs
