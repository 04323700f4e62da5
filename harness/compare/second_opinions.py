"""What is asked only once a comparison has failed, so that nobody is blamed for what is no fault.

Each question adds to the evidence, and the verdict is then made again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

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
from hilt.targets.formats.tosa.reference import run_tosa

from ..fallback import Compute
from ..job import Job, Request
from ..text import counted
from ..tolerance import Tolerance
from . import Verdict
from .comparison import Finding
from .differences import closeness_db, magnitudes
from .float64 import run_in_float64
from .layers import deployed_values
from .lowered import part_numbers
from .parts import part_keys, peaks
from .run import Evidence, Expected, real_values
from .ties import NearTies, is_decision

AtNearTies = Callable[[], tuple[Sequence[Array], int]]
"""Gives the model's outputs with the device's side of each near tie, and the number of those ties."""

_STEADY_SOURCE_DB = 40.0


def second_look(
    evidence: Evidence,
    request: Request,
    parts: bytes | None,
    at_near_ties: AtNearTies,
    tolerance: Tolerance,
    verdict: Verdict,
) -> tuple[Evidence, Finding | None]:
    look = _SecondLook(request, parts, at_near_ties, lambda each: verdict(each, tolerance))
    questions = [look.rounding, look.ranges, look.near_ties, look.float64]
    while finding := verdict(evidence, tolerance):
        for question in questions:
            try:
                answer = question(evidence, finding)
            except Exception:  # whatever broke, the mismatch stands and matters more
                answer = evidence
            if answer:
                questions.remove(question)
                evidence = answer
                break
        else:
            break
    return evidence, finding


def near_ties_of(job: Job) -> Callable[[Sequence[Array]], tuple[Sequence[Array], int]]:
    """A function from inputs to the job's float outputs, with its program's side of each near tie."""
    request, graphs = job.request, job.graphs
    assert request is not None
    if graphs.in_float and graphs.quantized:
        in_float = deserialized(graphs.in_float)
        if any(map(is_decision, in_float.graph)):
            cutter = GraphCutter(deserialized(graphs.quantized), job.inputs, request.capabilities)
            return NearTies(in_float, cutter, deployed_values(cutter, run_tosa), request.samples).outputs
    return lambda inputs: (request.source.run(inputs), 0)


def near_ties_of_segments(
    jobs: Sequence[Job], rerun: Callable[[Sequence[Compute]], list[Array]]
) -> tuple[Sequence[Array], int]:
    counts = []

    def compute(job: Job, inputs: Sequence[Array]) -> Sequence[Array]:
        outputs, count = near_ties_of(job)(inputs)
        counts.append(count)
        return outputs

    return rerun([partial(compute, job) for job in jobs]), sum(counts)


class _SecondLook:
    """Each question gives None if it has no bearing on the finding."""

    def __init__(
        self,
        request: Request,
        parts: bytes | None,
        at_near_ties: AtNearTies,
        verdict: Callable[[Evidence], Finding | None],
    ) -> None:
        self._request, self._parts, self._at_near_ties, self._verdict = request, parts, at_near_ties, verdict

    def rounding(self, evidence: Evidence, finding: Finding) -> Evidence | None:
        if not _is_in_float(evidence, finding):
            return None
        own = self._spread(evidence, "fp32")
        on_device = own if evidence.precision == "fp32" else self._spread(evidence, evidence.precision)
        own = [
            a if a is None else np.maximum(a, 0.75 * step)
            for a, step in zip(own, self._own_steps(evidence), strict=True)
        ]
        return evidence.with_sizes(rounding=own, device_rounding=on_device)

    def ranges(self, evidence: Evidence, finding: Finding) -> Evidence | None:
        """From the source itself, since a scale that the output shares says nothing of a part."""
        if not (evidence.quantized and finding.comparison in ("accuracy", "given")):
            return None
        assert evidence.source is not None
        numbering, ports = part_numbers(self._parts, len(evidence.ports)), evidence.ports
        ranges = [
            _Range(evidence.sizes_of(i).parts, real_values(port, evidence.source.outputs[i]))
            for i, port in enumerate(ports)
        ]
        for sample in self._request.samples:
            with suppress(HiltError):  # after a shape that depends on the data, it may fit no longer
                outputs, numbers = self._request.source.run(sample), numbering(sample)
                for each, port in zip(ranges, ports, strict=True):
                    each.add(numbers[port.position], real_values(port, outputs[port.position]))
        steps = self._own_steps(evidence)
        return evidence.with_sizes(
            calibrated_range=[np.maximum(a.width, 192 * b) for a, b in zip(ranges, steps, strict=True)]
        )

    def near_ties(self, evidence: Evidence, finding: Finding) -> Evidence | None:
        if not (evidence.quantized and finding.comparison == "accuracy" and evidence.source):
            return None
        outputs, count = self._at_near_ties()
        if not count:
            return evidence
        pairs = zip(evidence.ports, evidence.source.outputs, strict=True)
        tipped = [outputs[port.position].astype(own.dtype) for port, own in pairs]
        note = f"not counted: {counted(count, 'decision')} that rounding has tipped at a near tie"
        return replace(evidence, at_near_ties=Expected(evidence.source.name, tipped, note))

    def float64(self, evidence: Evidence, finding: Finding) -> Evidence | None:
        """Kept only if it changes the finding."""
        source, graph, ports = evidence.source, evidence.float_graph, evidence.ports
        if not source or finding.comparison not in ("device", "passes", "accuracy"):
            return None
        if not _is_in_float(evidence, finding):  # then it can matter only if the source is mostly noise
            pairs = (
                (real_values(ports[i], graph.outputs[i]), real_values(ports[i], source.outputs[i]))
                for i in finding.outputs
                if graph and finding.comparison == "accuracy"
            )
            if all(closeness_db(*pair) >= _STEADY_SOURCE_DB for pair in pairs):
                return None
        if not (answer := run_in_float64(self._request.source, self._request.inputs)):
            return evidence
        outputs = [answer[1][port.position] for port in ports] if len(answer[1]) == len(ports) else []
        if [each.shape for each in outputs] != [each.shape for each in source.outputs]:
            return evidence
        with np.errstate(over="ignore"):
            outputs = [new.astype(old.dtype) for new, old in zip(outputs, source.outputs, strict=True)]
        asked = replace(evidence, in_float64=Expected(answer[0], outputs))
        after = self._verdict(asked)
        is_same = after and (after.comparison, after.outputs) == (finding.comparison, finding.outputs)
        return evidence if is_same else asked

    @cached_property
    def _canonical(self) -> ir.Model | None:
        """The model before any pass that could make it less steady than it is."""
        with suppress(Exception):  # which triage then finds and blames
            canonicalise(model := self._request.import_graph(), self._request.inputs)
            expand_qlinear(model)
            return model
        return None

    def _spread(self, evidence: Evidence, precision: Precision) -> Sequence[Array | None]:
        with suppress(Exception):  # ONNX Runtime lacks some kernels
            assert self._canonical is not None
            spread = rounding_spread(self._canonical.clone(), self._request.inputs, precision)
            return [spread[port.position] * _unit(port) for port in evidence.ports]
        return [None] * len(evidence.ports)

    def _own_steps(self, evidence: Evidence) -> list[float]:
        """For each output, its step if the source itself rounds to just those steps, and otherwise 0."""
        steps = [0.0] * len(evidence.ports)
        if evidence.source and self._canonical and has_quantizers(self._canonical.graph):
            for index, (port, output) in enumerate(zip(evidence.ports, evidence.source.outputs, strict=True)):
                if scaling := port.quantization:
                    counts = magnitudes(real_values(port, output)) / scaling.scale
                    steps[index] = scaling.scale * np.allclose(counts, np.rint(counts), rtol=1e-6, atol=0)
        return steps


def _unit(port: Port) -> float:
    """What 1 in the source's output stands for."""
    return port.quantization.scale if port.quantization and port.dtype.kind != "f" else 1.0


def _is_in_float(evidence: Evidence, finding: Finding) -> bool:
    return finding.comparison == "passes" or (not evidence.quantized and finding.comparison != "written")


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
