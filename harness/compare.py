"""The two comparisons of a check, made on outputs that have already been gathered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from hilt.passes.capabilities import Precision
from hilt.passes.program import Array, Port
from hilt.targets.engine import Execution

from . import differences
from .differences import Difference
from .patterns import patterns
from .tolerance import Tolerance

DEFAULT_MIN_SQNR_DB = 20.0
_REDUCED_MIN_SQNR_DB: dict[Precision, float] = {"tf32": 44.0, "fp16": 44.0, "bf16": 26.0}
"""At these precisions the limit for a single value is wide, and alone would pass a small error in all."""

_MAX_OUTPUTS_SHOWN = 5


@dataclass(frozen=True)
class Expected:
    """One array per output port, and who computed them."""

    name: str
    outputs: Sequence[Array]
    caveat: str | None = None


@dataclass(frozen=True)
class Evidence:
    """All that a check has run."""

    engine: str
    ports: Sequence[Port]
    device: Sequence[Array]
    """In the ports' device types, as is the reference."""

    reference: Expected | None
    """None where the engine is itself the reference."""

    source: Expected | None
    """In the source's types. None for a model that is deployed as it is."""

    allowed_steps: int = 0
    """The default for quantized outputs."""

    quantized: bool = False
    """Whether the target's profile is the integer one."""

    after_quantization: frozenset[int] = frozenset()
    """The positions of the outputs that the host has computed from quantized values."""

    precision: Precision = "fp32"

    is_segment: bool = False
    """Whether this is one part of a model that is split between the device and the host."""

    given: Expected | None = None
    """Outputs that the user expects: real numbers, or integers in the device's types."""

    unwritten: Mapping[int, int] = field(default_factory=dict)
    """By output index, how many values the device never wrote."""

    @property
    def compared_with(self) -> tuple[str, ...]:
        return tuple(each.name for each in (self.reference, self.source, self.given) if each)

    def with_execution(self, execution: Execution) -> "Evidence":
        """The same expectations, for another run of the device."""
        unwritten = dict(execution.unwritten)
        for index in execution.unchanged if self.reference else ():
            if self.reference and (execution.outputs[index] != self.reference.outputs[index]).any():
                unwritten.setdefault(index, execution.outputs[index].size)
        return replace(self, device=execution.outputs, unwritten=unwritten)


@dataclass(frozen=True)
class Finding:
    """The first comparison that failed."""

    comparison: Literal["written", "device", "accuracy", "given"]
    outputs: tuple[int, ...]
    """The indices of those that fail it."""

    lines: tuple[str, ...]
    blame: str
    """As far as the comparison alone can tell."""

    advice: tuple[str, ...] = ()

    def message(self, notes: Sequence[str] = (), blame: str | None = None) -> str:
        details = (*notes, f"blame: {blame or self.blame}", *self.advice)
        return "\n".join([*self.lines, *(f"  {line}" for line in details)])


@dataclass(frozen=True)
class Agreement:
    max_steps: int
    sqnr_db: float


def judge(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """None if the device agrees with the reference, then with the source, then with what the user gave."""
    if finding := judge_device(evidence, tolerance):
        return finding
    source, truth = evidence.source, evidence.source or evidence.reference
    if truth and any(found := accuracy_differences(evidence, evidence.device, truth, tolerance)):
        blame = _blame_lowering(evidence, tolerance) if source else "device or compiler"
        return _finding(
            "accuracy", evidence, truth, found, _hints_in_real_values(evidence, truth, found), blame
        )
    return _judge_given(evidence, evidence.given, tolerance) if evidence.given else None


def judge_device(evidence: Evidence, tolerance: Tolerance) -> Finding | None:
    """Only the comparisons that can blame the device."""
    if finding := unwritten_outputs(evidence.engine, evidence.ports, evidence.unwritten):
        return finding
    if not (reference := evidence.reference):
        return None
    pairs = zip(evidence.ports, evidence.device, reference.outputs, strict=True)
    if not any(found := [_device_difference(*pair, evidence, tolerance) for pair in pairs]):
        return None
    blame = _blame_device(evidence, reference, tolerance)
    hints = _hints(evidence.ports, evidence.device, reference.outputs, found)
    return _finding("device", evidence, reference, found, [*hints, *filter(None, [reference.caveat])], blame)


def measure(evidence: Evidence) -> Agreement:
    exact = evidence.reference or evidence.given
    truth = evidence.source or exact
    assert truth is not None, "a check needs something to compare with"
    pairs = zip(evidence.device, exact.outputs if exact else (), strict=False)
    steps = [differences.steps_between(a, b).max(initial=0) for a, b in pairs if b.dtype.kind in "iu"]
    return Agreement(int(max(steps, default=0)), lowest_sqnr(evidence.ports, evidence.device, truth.outputs))


def unwritten_outputs(engine: str, ports: Sequence[Port], unwritten: Mapping[int, int]) -> Finding | None:
    counts = {index: count for index, count in sorted(unwritten.items()) if count}
    lines = [
        f"output '{ports[index].name}' not written on {engine}: the device left {count} of "
        f"{int(np.prod(ports[index].shape))} values untouched"
        for index, count in counts.items()
    ]
    return Finding("written", tuple(counts), tuple(lines), "device or compiler") if lines else None


def doubts(evidence: Evidence, agreement: Agreement, tolerance: Tolerance) -> Iterator[str]:
    """Reasons why a check that passed shows little."""
    for port, stored in zip(evidence.ports, evidence.device, strict=True):
        if reason := weakness(port, stored):
            yield (
                f"output '{port.name}' on {evidence.engine} {reason}, so this check shows little; "
                "use more varied inputs, and calibration data that covers them"
            )
    reference = evidence.reference
    if reference and reference.caveat and tolerance.max_steps is None and agreement.max_steps > 1:
        distance = f"{agreement.max_steps} steps from {reference.name}"
        yield f"{evidence.engine} passed {distance}: {reference.caveat}"


def weakness(port: Port, stored: Array) -> str | None:
    """Why agreement on this output shows little, if that is so."""
    if stored.size == 0:
        return "is empty"
    if stored.dtype.kind == "f" and not np.isfinite(stored).any():
        return "holds no finite value"
    if stored.size > 1 and (stored == stored.flat[0]).all():
        return f"is constant (every value is {port.from_device(stored).flat[0]!s})"
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        if ((stored == limits.min) | (stored == limits.max)).all():
            return f"is wholly saturated (every value is stored as {limits.min} or {limits.max})"
    return None


def _judge_given(evidence: Evidence, given: Expected, tolerance: Tolerance) -> Finding | None:
    """Integers are held to the limits of the device comparison, and real numbers to those of accuracy."""
    as_source, found = replace(evidence, source=given), []
    for port, stored, expected in zip(evidence.ports, evidence.device, given.outputs, strict=True):
        if expected.dtype.kind == "f":
            found.append(_accuracy_difference(port, stored, expected, as_source, tolerance, "expected"))
        else:
            found.append(_device_difference(port, stored, expected, evidence, tolerance, "expected"))
    if not any(found):
        return None
    others = " and ".join(each.name for each in (evidence.reference, evidence.source) if each)
    blame = f"the expected outputs, or the model (the device agrees with {others})"
    return _finding(
        "given",
        evidence,
        given,
        found,
        _hints_in_real_values(evidence, given, found),
        blame if others else "device, or the expected outputs",
    )


def _device_difference(
    port: Port,
    actual: Array,
    expected: Array,
    evidence: Evidence,
    tolerance: Tolerance,
    side: str = "reference",
) -> Difference | None:
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)
    if actual.dtype.kind in "iu":
        default = evidence.allowed_steps if port.quantization else 0
        allowed = default if tolerance.max_steps is None else tolerance.max_steps
        return differences.beyond_steps(actual, expected, allowed, side)
    limits = differences.float_limits(expected, actual.dtype, tolerance, evidence.precision)
    return differences.non_finite(actual, expected, side) or differences.not_close(
        actual, expected, *limits, side
    )


def accuracy_differences(
    evidence: Evidence, stored: Sequence[Array], truth: Expected, tolerance: Tolerance
) -> list[Difference | None]:
    return [
        _accuracy_difference(port, actual, expected, evidence, tolerance)
        for port, actual, expected in zip(evidence.ports, stored, truth.outputs, strict=True)
    ]


def _accuracy_difference(
    port: Port, stored: Array, truth: Array, evidence: Evidence, tolerance: Tolerance, side: str = ""
) -> Difference | None:
    """Without a source the reference stands in, and only the limits that the user gave apply."""
    has_source = evidence.source is not None
    after_quantization = port.position in evidence.after_quantization
    side = side or ("source" if has_source else "reference")
    if stored.shape != truth.shape:
        return Difference(f"the device gives shape {list(stored.shape)}, the {side} {list(truth.shape)}")
    actual, expected = real_values(port, stored), real_values(port, truth)
    if actual.dtype.kind == "b":
        return differences.unequal(actual, expected, side)

    minimum_db = tolerance.min_sqnr_db
    limits = None
    given_limits = tolerance.rtol is not None or tolerance.atol is not None
    if port.quantization or (after_quantization and actual.dtype.kind == "f"):
        if minimum_db is None and has_source:
            minimum_db = DEFAULT_MIN_SQNR_DB
        if given_limits:
            step = port.quantization.scale if port.quantization else 0
            limits = (tolerance.rtol or 0, step if tolerance.atol is None else tolerance.atol)
    elif actual.dtype.kind == "f":
        limits = differences.float_limits(expected, _coarsest_float(port), tolerance, evidence.precision)
        if minimum_db is None and not given_limits:
            minimum_db = _REDUCED_MIN_SQNR_DB.get(evidence.precision)
    elif has_source or given_limits:
        limits = (tolerance.rtol or 0, tolerance.atol or 0)

    found = differences.non_finite(actual, expected, side)
    if not found and limits:
        found = differences.not_close(actual, expected, *limits, side)
    if not found and minimum_db is not None:
        found = differences.too_noisy(actual, expected, minimum_db, side)
    return found


def real_values(port: Port, array: Array) -> Array:
    """The values that an array stands for, whether it is in the device's type or the source's."""
    if port.quantization:
        return port.quantization.dequantize(array) if array.dtype.kind in "iu" else array
    return array.astype(port.dtype, copy=False)


def _coarsest_float(port: Port) -> np.dtype[Any]:
    floats = [dtype for dtype in (port.dtype, port.device_dtype) if dtype.kind == "f"]
    return min(floats, key=lambda dtype: dtype.itemsize)


def lowest_sqnr(ports: Sequence[Port], stored: Sequence[Array], truth: Sequence[Array]) -> float:
    return min(
        differences.sqnr_db(real_values(port, actual), real_values(port, expected))
        if actual.shape == expected.shape
        else -np.inf
        for port, actual, expected in zip(ports, stored, truth, strict=True)
    )


def _blame_device(evidence: Evidence, reference: Expected, tolerance: Tolerance) -> str:
    source = evidence.source
    if evidence.is_segment:
        return 'device or compiler (in a segment of a model that is split by fallback="host")'
    if source is None:
        return "device or compiler (hilt did not change the model)"
    if any(accuracy_differences(evidence, reference.outputs, source, tolerance)):
        return f"device or compiler (and the lowered graph, too, differs from {source.name})"
    ratio = lowest_sqnr(evidence.ports, reference.outputs, source.outputs)
    return f"device or compiler (the lowered graph agrees with the source: {ratio:.1f} dB)"


def _blame_lowering(evidence: Evidence, tolerance: Tolerance) -> str:
    reference, source = evidence.reference, evidence.source
    assert source is not None
    if reference and not any(accuracy_differences(evidence, reference.outputs, source, tolerance)):
        return f"device or compiler (on {reference.name}, the lowered graph agrees with the source)"
    cleared = f"the device agrees with {reference.name}" if reference else "the engine is the reference model"
    if evidence.quantized:
        return f"quantization or a lowering pass ({cleared})"
    return f"a lowering pass, or float rounding that the model amplifies ({cleared})"


def _hints(
    ports: Sequence[Port],
    actual: Sequence[Array],
    expected: Sequence[Array],
    found: Sequence[Difference | None],
) -> list[str]:
    names, failing = [port.name for port in ports], [index for index, each in enumerate(found) if each]
    best = [
        next(patterns(index, names, actual[index], expected), None) for index in failing[:_MAX_OUTPUTS_SHOWN]
    ]
    return [hint for hint in best if hint]


def _hints_in_real_values(
    evidence: Evidence, truth: Expected, found: Sequence[Difference | None]
) -> list[str]:
    actual, expected = (
        list(map(real_values, evidence.ports, each)) for each in (evidence.device, truth.outputs)
    )
    return _hints(evidence.ports, actual, expected, found)


def _finding(
    comparison: Literal["device", "accuracy", "given"],
    evidence: Evidence,
    expected: Expected,
    found: Sequence[Difference | None],
    hints: Sequence[str],
    blame: str,
) -> Finding:
    failures = [(port, each) for port, each in zip(evidence.ports, found, strict=True) if each]
    lines = []
    for port, difference in failures[:_MAX_OUTPUTS_SHOWN]:
        lines += [
            f"output '{port.name}' on {evidence.engine} differs from {expected.name}",
            f"  {difference.text}",
        ]
    if len(failures) > _MAX_OUTPUTS_SHOWN:
        lines.append(f"and {len(failures) - _MAX_OUTPUTS_SHOWN} more outputs")
    lines += [f"  hint: {hint}" for hint in hints]
    advice = []
    if evidence.precision != "fp32":
        advice.append(f"next: if it passes in fp32, it is the rounding or the range of {evidence.precision}")
    if passing := _passing_tolerance([difference for _, difference in failures]):
        advice.append(f"this comparison would pass with Tolerance({passing})")
    failing = tuple(index for index, difference in enumerate(found) if difference)
    return Finding(comparison, failing, tuple(lines), blame, tuple(advice))


def _passing_tolerance(found: Sequence[Difference]) -> str | None:
    loosest: dict[str, float] = {}
    for difference in found:
        if difference.passing is None:
            return None
        name, value = difference.passing
        choose = min if name == "min_sqnr_db" else max
        loosest[name] = choose(value, loosest.get(name, value))
    return ", ".join(f"{name}={value}" for name, value in loosest.items())
