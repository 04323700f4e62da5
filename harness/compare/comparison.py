"""A comparison that failed, in the words of the mismatch's message."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hilt.passes.base.program import Array, Port

from .differences import Difference
from .patterns import patterns
from .run import Evidence, Expected, real_values

_MAX_OUTPUTS_SHOWN = 5


Comparison = Literal["written", "device", "silicon", "passes", "emission", "accuracy", "given"]


@dataclass(frozen=True)
class Finding:
    """The first comparison that failed."""

    comparison: Comparison
    outputs: tuple[int, ...]
    """The indices of those that fail it."""

    lines: tuple[str, ...]
    blame: str
    """As far as the comparison alone can tell."""

    advice: tuple[str, ...] = ()

    def message(self, notes: Sequence[str] = (), blame: str | None = None) -> str:
        details = (*notes, f"blame: {blame or self.blame}", *self.advice)
        return "\n".join([*self.lines, *(f"  {line}" for line in details)])


def unwritten_outputs(engine: str, ports: Sequence[Port], unwritten: Mapping[int, int]) -> Finding | None:
    counts = {index: count for index, count in sorted(unwritten.items()) if count}
    lines = [
        f"output '{ports[index].name}' not written on {engine}: the device left {count} of "
        f"{int(np.prod(ports[index].shape))} values untouched"
        for index, count in counts.items()
    ]
    return Finding("written", tuple(counts), tuple(lines), "device or compiler") if lines else None


def failed_comparison(
    comparison: Comparison,
    evidence: Evidence,
    expected: Expected,
    found: Sequence[Difference | None],
    hints: Sequence[str],
    blame: str,
) -> Finding:
    failures = [(port, each) for port, each in zip(evidence.ports, found, strict=True) if each]
    where = "after the float passes" if comparison == "passes" else f"on {evidence.engine}"
    lines = []
    for port, difference in failures[:_MAX_OUTPUTS_SHOWN]:
        lines += [f"output '{port.name}' {where} differs from {expected.name}", f"  {difference.text}"]
        lines += [f"  hint: {difference.hint}"] if difference.hint else []
    if len(failures) > _MAX_OUTPUTS_SHOWN:
        lines.append(f"and {len(failures) - _MAX_OUTPUTS_SHOWN} more outputs")
    lines += [f"  hint: {hint}" for hint in hints]
    advice = []
    takes_tolerance = comparison not in ("passes", "emission")
    if takes_tolerance and evidence.precision != "fp32":
        advice.append(f"next: if it passes in fp32, it is the rounding or the range of {evidence.precision}")
    if takes_tolerance and (passing := _passing_tolerance([difference for _, difference in failures])):
        advice.append(f"this comparison would pass with Tolerance({passing})")
    failing = tuple(index for index, difference in enumerate(found) if difference)
    return Finding(comparison, failing, tuple(lines), blame, tuple(advice))


def pattern_hints(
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


def pattern_hints_in_real_values(
    evidence: Evidence, truth: Expected, found: Sequence[Difference | None]
) -> list[str]:
    actual, expected = (
        list(map(real_values, evidence.ports, each)) for each in (evidence.device, truth.outputs)
    )
    return pattern_hints(evidence.ports, actual, expected, found)


def _passing_tolerance(found: Sequence[Difference]) -> str | None:
    loosest: dict[str, float] = {}
    for difference in found:
        if difference.passing is None:
            return None
        name, value = difference.passing
        choose = min if name == "min_sqnr_db" else max
        loosest[name] = choose(value, loosest.get(name, value))
    return ", ".join(f"{name}={value}" for name, value in loosest.items())
