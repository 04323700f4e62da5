"""Splits a model into segments: on the device where it can run, and on the host where it cannot.

The host runs every segment on the example inputs, to learn the shapes that the next one gets.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import onnx_ir as ir

from ..analysis.kept_graphs import KeptGraphs
from ..base.errors import UnsupportedModel
from ..base.program import Array, Program, Segment
from ..base.samples import Samples, Spool, Spooled
from ..frontends.files import first_line
from ..frontends.source import GraphSource
from ..graph.host import runner_for, serialized
from ..lowering import Lowering
from ..pipeline import Context, run_early_passes
from ..quantization.precision import Activations, in_16_bits
from ..stages import Stage, StageLog
from ..user.placement import FIRST
from .partition import Partition, Subgraph

_NOTHING_LEFT = "That leaves the device nothing to run. Change these nodes, or choose another target."

Known = dict[ir.Value, Array]


class _SegmentSource(GraphSource):
    framework = "the segment on the host"
    inputs = None

    def __init__(self, name: str, model: ir.Model) -> None:
        self.name, self._model = name, model

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        return self._model.clone()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return [np.asarray(output) for output in runner_for(self._model)(list(inputs))]


class Split:
    program: Program

    def __init__(self, whole: Lowering, prepare: Callable[[Segment], Segment]) -> None:
        """`prepare` has the device's compiler take a segment, or refuse it."""
        self._prepare = prepare
        model, kept = whole.import_graph(), KeptGraphs()
        names, log = [value.name or "" for value in model.graph.outputs], StageLog(model)
        context = Context(whole.inputs, (), whole.capabilities, whole.options, kept, observe=log)
        run_early_passes(model, replace(context, hold=whole.hold) if whole.hold else context)
        partition = self._partition = Partition(model, names)
        kept.canonical = serialized(model)
        self.whole = replace(whole, graphs=kept, logged=log.stages)
        self.lowerings: dict[int, Lowering] = {}
        """By its index in the program, each device segment's."""

        self._segments: list[Segment] = []
        self._before: dict[int, Partition] = {}
        """By the same index, what was left to run."""

        self._numbers = {value: number for number, value in enumerate(partition.inputs)}
        calibrates = whole.capabilities.profile == "int" and whole.has_calibration
        self._samples: list[dict[ir.Value, Spooled]] = [
            dict(zip(partition.inputs, row, strict=True)) for row in whole.samples.rows if calibrates
        ]
        self._spool = Spool()
        self._plan(dict(zip(partition.inputs, whole.inputs, strict=True)))

    @property
    def stages(self) -> dict[str, Stage]:
        """After the split, each is that of the first segment that it changes."""
        stages = dict(self.whole.stages)
        early = set(stages) | {FIRST}
        for lowering in self.lowerings.values():
            for name, stage in lowering.stages.items():
                if name not in early and (name not in stages or stage.changed > stages[name].changed):
                    stages[name] = stage
        return stages

    def refit(self, index: int, tensors: Mapping[int, object]) -> "Split":
        """Another split, for a run in which the data has given the segment at `index` other shapes."""
        twin = copy(self)
        twin._partition, twin._segments = self._before[index].copy(), self._segments[:index]
        twin.lowerings = {number: each for number, each in self.lowerings.items() if number < index}
        twin._before = dict(self._before)
        twin._plan(
            {
                value: array
                for value, n in self._numbers.items()
                if (array := _as_array(tensors.get(n))) is not None
            }
        )
        return twin

    def _plan(self, known: Known) -> None:
        partition = self._partition
        while not partition.is_finished:
            if nodes := partition.next_for_host():
                self._add_for_host(partition.for_host(nodes, known), known)
                partition.finish(nodes)
            elif subgraph := partition.next_for_device(known):
                self._add_for_device(subgraph, known)
        if not self.lowerings:
            raise UnsupportedModel(self.whole.capabilities.target, partition.host_nodes, _NOTHING_LEFT)
        self._add_for_host(partition.for_values(partition.outputs, known), known)

        scaled = {
            each.writes[port.position]
            for each in self._segments
            for port in each.outputs
            if port.quantization
        }
        inexact = partition.computed_from(
            value for value, number in self._numbers.items() if number in scaled
        )
        self.program = Program(
            tuple(self._segments),
            tuple(partition.output_names),
            self._numbered(partition.outputs),
            tuple(partition.host_nodes),
            frozenset(position for position, value in enumerate(partition.outputs) if value in inexact),
        )

    def _add_for_host(self, subgraph: Subgraph, known: Known) -> None:
        if model := self._run_on_host(subgraph, known):
            self._add(Segment("onnx", serialized(model), (), (), on_device=False), subgraph)

    def _add_for_device(self, subgraph: Subgraph, known: Known) -> None:
        partition, inputs = self._partition, [known[value] for value in subgraph.inputs]
        samples = self._calibration(subgraph, inputs)
        try:
            source = _SegmentSource(self.whole.source.name, partition.extract(subgraph, known))
            later = tuple(each for each in self.whole.options.get("passes", ()) if not each.is_early)
            options = {**self.whole.options, "activations": self._activations(subgraph), "passes": later}
            segment, lowering = replace(
                self.whole, source=source, inputs=inputs, samples=samples, options=options
            ).run()
            if not segment.inputs:
                partition.give_to_host(subgraph.nodes, "its result is fixed once the host's shapes are known")
                return
            segment = self._prepare(segment)
        except UnsupportedModel as error:
            if error.target != "hilt" and partition.refuse(subgraph, error.refusals):
                return
            raise UnsupportedModel(error.target, partition.in_source_words(error.refusals)) from None
        index = len(self._segments)
        self.lowerings[index], self._before[index] = lowering, partition.copy()
        self._add(segment, subgraph)
        self._run_on_host(subgraph, known)
        partition.finish(subgraph.nodes)

    def _activations(self, subgraph: Subgraph) -> Activations:
        if isinstance(activations := self.whole.options.get("activations", "int8"), str):
            return activations
        names = self._partition.source_names(subgraph)
        wide = in_16_bits(activations, names.values())
        return {unique: "int16" for unique, name in names.items() if name in wide}

    def _add(self, segment: Segment, subgraph: Subgraph) -> None:
        reads, writes = self._numbered(subgraph.inputs), self._numbered(subgraph.outputs)
        self._segments.append(replace(segment, reads=reads, writes=writes))

    def _numbered(self, values: Sequence[ir.Value]) -> tuple[int, ...]:
        return tuple(self._numbers.setdefault(value, len(self._numbers)) for value in values)

    def _calibration(self, subgraph: Subgraph, inputs: list[Array]) -> Samples:
        """What the source model passes to `subgraph` for each sample.

        After a shape that depends on the data a sample may not fit the segment, and the inputs stand in.
        """
        if self._samples:
            first = {value: each.read() for value, each in self._samples[0].items()}
            if (before := self._partition.for_values(subgraph.inputs, first)).outputs:
                run = self._on_host(before, first)[1]
                for sample in self._samples:
                    results = run([sample[value].read() for value in before.inputs])
                    sample.update({value: self._spool.add(array) for value, array in results.items()})
        rows = [[sample[value] for value in subgraph.inputs] for sample in self._samples]
        fitting = [row for row in rows if [each.shape for each in row] == [x.shape for x in inputs]]
        stand_in = [] if fitting and len(fitting) == len(rows) else Samples.of([inputs]).rows
        return Samples(stand_in + fitting)

    def _run_on_host(self, subgraph: Subgraph, known: Known) -> ir.Model | None:
        if not subgraph.outputs:
            return None
        model, run = self._on_host(subgraph, known)
        known.update(run([known[value] for value in subgraph.inputs]))
        return model

    def _on_host(self, subgraph: Subgraph, known: Known) -> tuple[ir.Model, Callable[[list[Array]], Known]]:
        """Its graph, and a function that gives its outputs, but for those that are not arrays of numbers."""
        model = self._partition.extract(subgraph, known)
        for value in model.graph.inputs:  # sizes may differ from sample to sample, and from run to run
            value.shape = ir.Shape([None] * len(value.shape or ()))
        runner = cache(lambda: runner_for(model))

        def run(inputs: list[Array]) -> Known:
            try:
                results = list(map(_as_array, runner()(inputs)))
            except Exception as error:  # neither runtime has a common base for its errors
                reason = f"the host cannot run it either, or a node beside it ({first_line(error)})"
                refusals = self._partition.refusals_of(subgraph, reason)
                raise UnsupportedModel(self.whole.capabilities.target, refusals) from error
            return {value: x for value, x in zip(subgraph.outputs, results, strict=True) if x is not None}

        return model, run


def _as_array(result: object) -> Array | None:
    is_numbers = isinstance(result, np.ndarray | np.generic) and result.dtype.kind not in "OUS"
    return np.asarray(result) if is_numbers else None
