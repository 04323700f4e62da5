"""The comparisons of hilt's own work. They allow for rounding alone, so no tolerance applies."""

from collections.abc import Sequence
from dataclasses import replace

from hilt.passes.base.capabilities import Precision
from hilt.passes.base.program import Array, Port

from ..tolerance import Tolerance
from ..triage.diagnosis import Stage
from . import differences
from .comparison import Comparison
from .differences import Difference, Sides
from .floats import exact_difference, float_difference, float_limits, is_within_any_default
from .run import Answer, Run, Sizes, real_values

_SIDES, _DEFAULTS = Sides("source", "graph"), Tolerance()


class Passes(Comparison):
    """The graph after the float passes, with the source."""

    takes_tolerance = False

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.source if run.float_graph else None

    @property
    def actual(self) -> Sequence[Array]:
        assert self.run.float_graph is not None
        return self.run.float_graph.outputs

    def _differences(self) -> list[Difference | None]:
        return pass_differences(self.run, self.actual)

    def _place(self) -> str:
        return "after the float passes"

    def blame(self) -> tuple[Stage, str]:
        return (
            "lowering",
            "import or a pass, a fault in hilt (nothing has been quantized or narrowed at that point)",
        )


class Emission(Comparison):
    """The segment on a sound device, with the quantized graph that it was emitted from."""

    takes_tolerance, in_real_values = False, True

    @staticmethod
    def answer_in(run: Run) -> Answer | None:
        return run.quantized_graph

    def _differences(self) -> list[Difference | None]:
        return list(map(emission_difference, self.run.ports, self.run.deployed, self.answer.outputs))

    def _hints(self) -> list[str | None]:
        return []

    def blame(self) -> tuple[Stage, str]:
        return "emission", f"TOSA emission, a fault in hilt ({self.answer.caveat})"


def pass_differences(
    run: Run, outputs: Sequence[Array], side: Sides = _SIDES, tolerance: Tolerance = _DEFAULTS
) -> list[Difference | None]:
    """Of a float graph's `outputs` from the source's."""
    assert run.source is not None
    found, precision = [], run.source_precision
    for index, (port, actual) in enumerate(zip(run.ports, outputs, strict=True)):
        own = run.sizes_of(index)
        sizes = replace(own, device_rounding=own.rounding)
        answers = [each.outputs[index] for each in (run.source, run.in_float64) if each]
        each = [
            _pass_difference(port, actual, answer, answers[0], sizes, side, tolerance, precision)
            for answer in answers
        ]
        found.append(each[0] if all(each) else None)
    return found


def emission_difference(port: Port, stored: Array, graph: Array) -> Difference | None:
    """Of the program's output from its quantized graph's, which may round a last step the other way."""
    side = Sides("graph", "program")
    if not port.quantization:
        actual = port.from_device(stored)
        return differences.unequal(actual, graph.astype(actual.dtype), side)
    steps = port.quantization.quantize(real_values(port, graph), stored.dtype)
    return differences.beyond_steps(stored, steps, 1, side)


def _pass_difference(
    port: Port,
    output: Array,
    answer: Array,
    first: Array,
    sizes: Sizes,
    side: Sides,
    tolerance: Tolerance,
    precision: Precision,
) -> Difference | None:
    """`first` is the source's own output, which sets the limits for any answer."""
    if output.shape != answer.shape:
        return Difference(
            f"{side.actual}: shape {list(output.shape)}; {side.expected}: shape {list(answer.shape)}"
        )
    actual, expected = real_values(port, output), real_values(port, answer)
    if actual.dtype.kind != "f":
        return exact_difference(actual, expected, tolerance, sizes, side)
    if answer is first and tolerance == _DEFAULTS and is_within_any_default(actual, expected, sizes):
        return None
    dtype = port.dtype if port.dtype.kind == "f" else actual.dtype
    limits = float_limits(
        real_values(port, first), dtype, tolerance, precision, sizes, allows_any_rounding=True
    )
    return float_difference(actual, expected, limits, sizes, side)
