"""What is asked only once a comparison has failed, so that nobody is blamed for what is no fault.

Each question adds to the run, and the verdict is then made again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from hilt.passes.analysis.rounding import has_quantizers, rounding_spread
from hilt.passes.base.capabilities import Precision
from hilt.passes.base.errors import HiltError
from hilt.passes.base.program import Array, Port
from hilt.passes.cutting.graph import GraphCutter
from hilt.passes.graph.host import deserialized
from hilt.passes.quantization.predicates import is_enormous
from hilt.passes.transforms.canonicalise import canonicalise
from hilt.passes.transforms.expand_qlinear import expand_qlinear
from hilt.targets.formats import format_of
from hilt.targets.formats.tosa.reference import run_tosa

from ..text import counted
from .accuracy import Accuracy
from .comparison import Comparison
from .device import Device, Written
from .differences import closeness_db, magnitudes
from .expected import Expectation
from .float64 import run_in_float64
from .layers import deployed_values
from .lowered import part_numbers
from .parts import part_keys, peaks
from .passes import Passes
from .run import Answer, Run, real_values
from .ties import NearTies, is_decision
from .verdict import Verdict

_STEADY_SOURCE_DB = 40.0


def with_second_opinions(verdict: Verdict) -> Verdict:
    ask = _Questions(verdict)
    questions = [ask.rounding, ask.ranges, ask.near_ties, ask.float64]
    while failed := verdict.failed:
        for question in questions:
            try:
                run = question(verdict.run, failed)
            except Exception:  # whatever broke, the mismatch stands and matters more
                run = verdict.run
            if run:
                questions.remove(question)
                verdict = replace(verdict, run=run)
                break
        else:
            break
    return verdict


def _at_near_ties(run: Run, inputs: Sequence[Array]) -> tuple[Sequence[Array], int]:
    """The model's float outputs with the run's side of each near tie, and the number of those ties."""
    if run.program:
        tensors, ties, on_device = dict(enumerate(inputs)), 0, iter(run.segments)
        for segment in run.program.segments:
            arrays = [tensors[number] for number in segment.reads]
            outputs, count = (
                _at_near_ties(next(on_device), arrays)
                if segment.on_device
                else (format_of(segment).run_on_host(segment, arrays), 0)
            )
            tensors.update(zip(segment.writes, outputs, strict=True))
            ties += count
        return [tensors[number] for number in run.program.output_tensors], ties
    lowering = run.lowering
    assert lowering is not None
    graphs = lowering.graphs
    if (
        graphs.in_float
        and graphs.quantized
        and any(map(is_decision, (in_float := deserialized(graphs.in_float)).graph))
    ):
        cutter = GraphCutter(deserialized(graphs.quantized), lowering.inputs, lowering.capabilities)
        return NearTies(in_float, cutter, deployed_values(cutter, run_tosa), lowering.samples).outputs(inputs)
    return lowering.source.run(inputs), 0


class _Questions:
    """Each gives None if it has no bearing on the comparison that failed."""

    def __init__(self, verdict: Verdict) -> None:
        assert verdict.run.lowering is not None
        self._verdict, self._lowering = verdict, verdict.run.lowering

    def rounding(self, run: Run, failed: Comparison) -> Run | None:
        if not _is_in_float(run, failed):
            return None
        own = self._spread(run, run.source_precision)
        on_device = own if run.coarsest == run.source_precision else self._spread(run, run.precision)
        own = [
            a if a is None else np.maximum(a, 0.75 * step)
            for a, step in zip(own, self._own_steps(run), strict=True)
        ]
        return run.with_sizes(rounding=own, device_rounding=on_device)

    def ranges(self, run: Run, failed: Comparison) -> Run | None:
        """From the source itself, since a scale that the output shares says nothing of a part."""
        if not (run.quantized and isinstance(failed, Accuracy | Expectation)):
            return None
        assert run.source is not None
        numbering, ports = part_numbers(self._lowering.graphs.parts, len(run.ports)), run.ports
        ranges = [
            _Range(run.sizes_of(i).parts, real_values(port, run.source.outputs[i]))
            for i, port in enumerate(ports)
        ]
        for sample in self._lowering.samples:
            with suppress(HiltError):  # after a shape that depends on the data, it may fit no longer
                outputs, numbers = self._lowering.source.run(sample), numbering(sample)
                for each, port in zip(ranges, ports, strict=True):
                    each.add(numbers[port.position], real_values(port, outputs[port.position]))
        steps = self._own_steps(run)
        return run.with_sizes(
            calibrated_range=[np.maximum(a.width, 192 * b) for a, b in zip(ranges, steps, strict=True)]
        )

    def near_ties(self, run: Run, failed: Comparison) -> Run | None:
        if not (run.quantized and isinstance(failed, Accuracy) and run.source):
            return None
        outputs, count = _at_near_ties(run, self._lowering.inputs)
        if not count:
            return run
        pairs = zip(run.ports, run.source.outputs, strict=True)
        tipped = [outputs[port.position].astype(own.dtype) for port, own in pairs]
        note = f"not counted: {counted(count, 'decision')} that rounding has tipped at a near tie"
        return replace(run, at_near_ties=Answer(run.source.name, tipped, note))

    def float64(self, run: Run, failed: Comparison) -> Run | None:
        """Kept only if it changes what fails."""
        source, graph, ports = run.source, run.float_graph, run.ports
        if not source or not isinstance(failed, Device | Passes | Accuracy):
            return None
        if not _is_in_float(run, failed):  # then it can matter only if the source is mostly noise
            pairs = (
                (real_values(ports[i], graph.outputs[i]), real_values(ports[i], source.outputs[i]))
                for i in failed.failing
                if graph and isinstance(failed, Accuracy)
            )
            if all(closeness_db(*pair) >= _STEADY_SOURCE_DB for pair in pairs):
                return None
        if not (answer := run_in_float64(self._lowering.source, self._lowering.inputs)):
            return run
        outputs = [answer[1][port.position] for port in ports] if len(answer[1]) == len(ports) else []
        if [each.shape for each in outputs] != [each.shape for each in source.outputs]:
            return run
        with np.errstate(over="ignore"):
            outputs = [new.astype(old.dtype) for new, old in zip(outputs, source.outputs, strict=True)]
        asked = replace(run, in_float64=Answer(answer[0], outputs))
        after = replace(self._verdict, run=asked).failed
        is_same = after and (type(after), after.failing) == (type(failed), failed.failing)
        return run if is_same else asked

    @cached_property
    def _canonical(self) -> ir.Model | None:
        """The model before any pass that could make it less steady than it is."""
        with suppress(Exception):  # which triage then finds and blames
            canonicalise(model := self._lowering.import_graph(), self._lowering.inputs)
            expand_qlinear(model)
            return model
        return None

    def _spread(self, run: Run, precision: Precision) -> Sequence[Array | None]:
        with suppress(Exception):  # ONNX Runtime lacks some kernels
            assert self._canonical is not None
            spread = rounding_spread(self._canonical.clone(), self._lowering.inputs, precision)
            return [spread[port.position] * _unit(port) for port in run.ports]
        return [None] * len(run.ports)

    def _own_steps(self, run: Run) -> list[float]:
        """For each output, its step if the source itself rounds to just those steps, and otherwise 0."""
        steps = [0.0] * len(run.ports)
        if run.source and self._canonical and has_quantizers(self._canonical.graph):
            for index, (port, output) in enumerate(zip(run.ports, run.source.outputs, strict=True)):
                if scaling := port.quantization:
                    counts = magnitudes(real_values(port, output)) / scaling.scale
                    steps[index] = scaling.scale * np.allclose(counts, np.rint(counts), rtol=1e-6, atol=0)
        return steps


def _unit(port: Port) -> float:
    """What 1 in the source's output stands for."""
    return port.quantization.scale if port.quantization and port.dtype.kind != "f" else 1.0


def _is_in_float(run: Run, failed: Comparison) -> bool:
    return isinstance(failed, Passes) or not (run.quantized or isinstance(failed, Written))


class _Range:
    """Of each part of one output, over the calibration samples. It includes zero, as a scale's does."""

    def __init__(self, numbers: Array | None, checked: Array) -> None:
        self._keys = part_keys(numbers, checked)
        self._low, self._high = np.zeros(checked.shape), np.zeros(checked.shape)

    @property
    def width(self) -> Array:
        return np.asarray(self._high - self._low)

    def add(self, numbers: Array | None, output: Array) -> None:
        if output.dtype.kind != "f":
            return
        keys = np.concatenate([self._keys.ravel(), part_keys(numbers, output).ravel()])
        parts, count = np.unique(keys, return_inverse=True)[1], self._keys.size
        values = np.concatenate(
            [np.zeros(count), np.where(is_enormous(output), 0, np.nan_to_num(output)).ravel()]
        )
        self._high = np.maximum(self._high, peaks(values, parts)[:count].reshape(self._keys.shape))
        self._low = np.minimum(self._low, -peaks(-values, parts)[:count].reshape(self._keys.shape))
