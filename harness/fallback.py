"""Runs a model in segments: on the device where it can, and on the host where it cannot."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array, Port
from hilt.passes.cutting.partition import Partition, Subgraph
from hilt.passes.frontends.files import first_line
from hilt.passes.frontends.source import GraphSource
from hilt.passes.graph.host import runner_for

from .job import Job, Request

_NOTHING_LEFT = "That leaves the device nothing to run. Change these nodes, or choose another target."

Compute = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class SegmentRun:
    ports: Sequence[Port]
    device: Sequence[Array]
    reference: Sequence[Array]
    """Or the device's outputs again, where no reference ran."""

    metrics: Mapping[str, float]


@dataclass(frozen=True)
class SplitRun:
    whole: SegmentRun
    """The model's outputs. Those of the host have ports without quantization."""

    segments: Sequence[SegmentRun]
    host_nodes: tuple[Refusal, ...]
    after_quantization: frozenset[int]
    """The positions of the outputs that are computed from what the device has quantized."""

    canonical: ir.Model
    """The graph that was split."""

    rerun: Callable[[Sequence[Compute]], list[Array]]
    """The model's outputs if these functions take the segments' places."""


def run_split(request: Request, run_segment: Callable[[Job], SegmentRun]) -> SplitRun:
    return _Splitter(request, run_segment).run()


class _SegmentSource(GraphSource):
    framework = "the segment on the host"
    inputs = None

    def __init__(self, name: str, model: ir.Model) -> None:
        self.name, self._model = name, model

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        return self._model.clone()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return [np.asarray(output) for output in runner_for(self._model)(list(inputs))]


class _Splitter:
    def __init__(self, request: Request, run_segment: Callable[[Job], SegmentRun]) -> None:
        self._request, self._run_segment = request, run_segment
        self._partition = Partition(request.import_graph(), request.inputs)
        self._known = dict(zip(self._partition.inputs, request.inputs, strict=True))
        calibrates = request.capabilities.profile == "int" and request.has_calibration
        self._samples = [
            dict(zip(self._partition.inputs, sample, strict=True)) for sample in request.samples if calibrates
        ]
        self._segments: list[SegmentRun] = []
        self._steps: list[tuple[Subgraph, bool]] = []
        """All that has run, each with whether on the device."""

        self._from_device: dict[ir.Value, tuple[Port, Array, Array]] = {}

    def run(self) -> SplitRun:
        partition = self._partition
        while not partition.is_finished:
            if nodes := partition.next_for_host():
                self._step_on_host(partition.for_host(nodes, self._known))
                partition.finish(nodes)
            elif segment := partition.next_for_device(self._known):
                self._on_device(segment)
        if not self._segments:
            raise UnsupportedModel(self._request.capabilities.target, partition.host_nodes, _NOTHING_LEFT)
        self._step_on_host(partition.for_values(partition.outputs, self._known))

        ports, device, reference = zip(*self._outputs(), strict=True)
        inexact = partition.computed_from(
            v for v, (port, _, _) in self._from_device.items() if port.quantization
        )
        return SplitRun(
            SegmentRun(ports, device, reference, _combined([run.metrics for run in self._segments])),
            self._segments,
            tuple(partition.host_nodes),
            frozenset(i for i, value in enumerate(partition.outputs) if value in inexact),
            partition.model,
            self._rerun,
        )

    def _rerun(self, computes: Sequence[Compute]) -> list[Array]:
        known, remaining = (
            dict(zip(self._partition.inputs, self._request.inputs, strict=True)),
            iter(computes),
        )
        for segment, is_on_device in self._steps:
            if is_on_device:
                outputs = next(remaining)([known[value] for value in segment.inputs])
                known.update(zip(segment.outputs, outputs, strict=True))
            else:
                self._on_host(segment, [known])
        return [known[value] for value in self._partition.outputs]

    def _step_on_host(self, segment: Subgraph) -> None:
        self._on_host(segment, [self._known])
        self._steps.append((segment, False))

    def _outputs(self) -> Iterator[tuple[Port, Array, Array]]:
        partition = self._partition
        for position, (name, value) in enumerate(zip(partition.output_names, partition.outputs, strict=True)):
            array = self._known[value]
            of_host = Port(name, position, array.shape, array.dtype, array.dtype), array, array
            port, device, reference = self._from_device.get(value, of_host)
            yield replace(port, name=name, position=position), device, reference

    def _on_device(self, segment: Subgraph) -> None:
        partition, inputs = self._partition, [self._known[value] for value in segment.inputs]
        samples = self._calibration(segment, inputs)
        try:
            source = _SegmentSource(self._request.source.name, partition.extract(segment, self._known))
            request = replace(self._request, source=source, inputs=inputs, samples=samples)
            job = request.lowered()
            if not job.segment.inputs:
                partition.give_to_host(segment.nodes, "its result is fixed once the host's shapes are known")
                return
            run = self._run_segment(job)
        except UnsupportedModel as error:
            if error.target != "hilt" and partition.refuse(segment, error.refusals):
                return
            raise UnsupportedModel(error.target, partition.in_source_words(error.refusals)) from None
        for port, stored, expected in zip(run.ports, run.device, run.reference, strict=True):
            value = segment.outputs[port.position]
            self._known[value] = np.asarray(port.from_device(stored))
            self._from_device[value] = port, stored, expected
        self._segments.append(run)
        self._steps.append((segment, True))
        partition.finish(segment.nodes)

    def _calibration(self, segment: Subgraph, inputs: list[Array]) -> list[list[Array]]:
        """What the source model passes to `segment` for each sample.

        After a shape that depends on the data a sample may not fit the segment, and the inputs stand in.
        """
        if self._samples:
            self._on_host(self._partition.for_values(segment.inputs, self._samples[0]), self._samples)
        samples = [[known[value] for value in segment.inputs] for known in self._samples]
        fitting = [sample for sample in samples if [a.shape for a in sample] == [a.shape for a in inputs]]
        return fitting if fitting and len(fitting) == len(samples) else [*fitting, inputs]

    def _on_host(self, segment: Subgraph, cases: Sequence[dict[ir.Value, Array]]) -> None:
        """Add the segment's outputs to each of `cases`, but for those that are not arrays of numbers."""
        if not segment.outputs:
            return
        model = self._partition.extract(segment, cases[0])
        for value in model.graph.inputs:  # the cases' sizes may differ
            value.shape = ir.Shape([None] * len(value.shape or ()))
        try:
            run = runner_for(model)
            for known in cases:
                for value, result in zip(
                    segment.outputs, run([known[v] for v in segment.inputs]), strict=True
                ):
                    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind not in "OUS":
                        known[value] = np.asarray(result)
        except Exception as error:  # neither runtime has a common base for its errors
            reason = f"the host cannot run it either, or a node beside it ({first_line(error)})"
            refusals = self._partition.refusals_of(segment, reason)
            raise UnsupportedModel(self._request.capabilities.target, refusals) from error


def _combined(metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Segments run one after another, so they share their SRAM and all else adds up.

    A figure that one of them lacks, such as a count that overflowed, is left out.
    """
    return {
        name: (max if name == "sram_bytes" else sum)(each[name] for each in metrics)
        for name in dict.fromkeys(name for each in metrics for name in each)
        if all(name in each for each in metrics)
    }
