"""What each figure must reach, and whether it does."""

from dataclasses import dataclass
from statistics import geometric_mean

from .figures import cycles_ratio, memory_growth, ratio, speed_up, time_growth
from .measure import LARGE_CASE, NPU, PUBLISHED, TOSA

CASE_COUNT = 8
FLAT = 1.1
"""pytest keeps every test's item and reports, so no suite's memory is quite constant."""


@dataclass(frozen=True)
class Goal:
    figure: str
    measured: float
    limit: float
    at_most: bool = False
    cases: int = CASE_COUNT
    """How many of the cases went into a figure that is defined on all of them."""

    @property
    def reached(self):
        return self.measured <= self.limit if self.at_most else self.measured >= self.limit


def goals(results):
    """Those that `results` has figures for."""
    cases = results.get("cases", {})
    speed_ups = {
        target: {name: speed_up(sides["peer"], sides["hilt"]) for name, sides in measured.items()}
        for target, measured in cases.items()
    }
    if tosa := speed_ups.get(TOSA):
        figure, worst = f"Speed of `check` on `{TOSA}` over the peer's lower-and-run", min(tosa, key=tosa.get)
        yield Goal(f"{figure}, geometric mean", geometric_mean(tosa.values()), 50, cases=len(tosa))
        yield Goal(f"The same, worst case ({worst})", tosa[worst], 5, cases=len(tosa))
    if npu := speed_ups.get(NPU):
        figure = f"Speed of `check` on `{NPU}` over the peer's lower-only for the U55, geometric mean"
        yield Goal(figure, geometric_mean(npu.values()), 8, cases=len(npu))
    if sides := results.get("process"):
        figure = "Speed of a whole pytest process with one convolution test, over the peer's"
        yield Goal(figure, speed_up(sides["peer"], sides["hilt"]), 4)
    if sides := results.get("release"):
        figure = "Time of that process over the earlier checkout's"
        yield Goal(figure, speed_up(sides["hilt"], sides["release"]), 0.667, at_most=True)
    for title, medians in results.get("runtimes", {}).items():
        figure = f"Speed of `run` over TFLite Micro, on the slower NPU model: {title}"
        yield Goal(figure, medians["micro"] / max(medians["U55"], medians["U85"]), PUBLISHED[title][1])
    for title, (one, two) in results.get("evaluate", {}).items():
        yield Goal(f"Speed of `evaluate` on two over one: {title}", two / one, 1.6)
    if sides := results.get("warm"):
        figure = "Speed of MobileNetV2's `check` with a warm cache, over an empty one"
        yield Goal(figure, speed_up(sides["empty"], sides["warm"]), 2.5)
    if sides := results.get("inference"):
        figure = "Speed of a second MobileNetV2 inference on the Ethos-U model, over the TOSA reference model"
        yield Goal(figure, speed_up(sides["reference"], sides["model"]), 3)
    for target, measured in cases.items():
        if sides := measured.get(LARGE_CASE):
            figure = f"Peak memory for MobileNetV2 on `{target}`, worker included, over the peer's"
            yield Goal(figure, ratio(sides, "sum_of_peaks"), 1, at_most=True)
    if measured := cases.get(NPU):
        mean = geometric_mean(map(cycles_ratio, measured.values()))
        yield Goal(
            "Vela's estimated cycles over the peer's with the same Vela, geometric mean",
            mean,
            1,
            True,
            len(measured),
        )
    for row, subject in (("layers", "layers"), ("size", "tensor size"), ("tests", "tests")):
        if scalings := results.get(row):
            figure = f"Time for ten times the {subject}, worst case"
            yield Goal(figure, max(map(time_growth, scalings)), 12, at_most=True)
    if scalings := results.get("tests"):
        figure = "Peak memory for ten times the tests, worst case"
        yield Goal(figure, max(map(memory_growth, scalings)), FLAT, at_most=True)
