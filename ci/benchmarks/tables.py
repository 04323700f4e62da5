"""The results as Markdown."""

from statistics import median

from .figures import cycles_ratio, memory_growth, scaled_times, speed_up, time_growth, times, typical
from .goals import CASE_COUNT, goals
from .measure import LARGE_CASE, NPU
from .profile import PARTS, REST

_PAIRS = [
    ("process", "One test in a whole pytest process: hilt, and the peer", "hilt", "peer"),
    ("release", "The same: hilt, and the earlier checkout", "hilt", "release"),
    ("warm", "MobileNetV2's `check`: a warm cache, and an empty one", "warm", "empty"),
    ("inference", "A second inference: the Ethos-U model, and the reference model", "model", "reference"),
]


def markdown(results):
    cases = results.get("cases", {})
    tables = [
        _goals(results),
        *(_cases(target, measured) for target, measured in cases.items()),
        _cycles(cases.get(NPU, {})),
        _memory(cases),
        _pairs(results),
        _runtimes(results.get("runtimes", {})),
        _evaluations(results.get("evaluate", {})),
        _profile(results.get("profile", {})),
        _scaling(results),
        _layer_profile(results.get("layers", [])),
    ]
    return "\n\n".join(filter(None, tables))


def caveats(results):
    """Where a run fell short of the method."""
    cases = [sides for measured in results.get("cases", {}).values() for sides in measured.values()]
    for side, tool in (("hilt", "hilt"), ("peer", "the peer")):
        if late := {name for sides in cases for process in sides[side] for name in process["late_imports"]}:
            yield f"Timed runs of {tool} imported {', '.join(sorted(late))}"
    cold = [process for sides in cases for process in sides["hilt"]] + results.get("warm", {}).get(
        "empty", []
    )
    if unpaid := sum(not process["cache_files"] for process in cold):
        yield f"**{unpaid} of hilt's timed runs wrote nothing to the cache**, which source edits cause"


def spread(seconds):
    """The median, and the range if there are several."""
    middle = f"{median(seconds):.3f}"
    return (
        f"{middle} ({min(seconds):.3f} to {max(seconds):.3f})" if len(seconds) > 1 else f"{middle} (one run)"
    )


def _table(title, header, rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    rule = "|---" * (header.count("|") + 1) + "|"
    return "\n".join([f"### {title}", "", f"| {header} |", rule, *lines]) if lines else ""


def _goals(results):
    def row(goal):
        verdict = "yes" if goal.reached else "**no**"
        if goal.cases < CASE_COUNT:
            verdict += f", on {goal.cases} of {CASE_COUNT} cases"
        bound = "at most" if goal.at_most else "at least"
        return [goal.figure, f"{goal.measured:.2f}x", f"{bound} {goal.limit:g}x", verdict]

    return _table("Goals", "Figure | Measured | Goal | Reached", map(row, goals(results)))


def _cases(target, measured):
    def row(name, sides):
        both = sides["hilt"], sides["peer"]
        return [
            name,
            *(spread(times(series)) for series in both),
            f"{speed_up(sides['peer'], sides['hilt']):.1f}x",
            *(f"{typical(series, 'sum_of_peaks'):.0f}" for series in both),
            *(
                f"{typical(series, 'sqnr_db'):.1f}" if "sqnr_db" in series[0] else "not run"
                for series in both
            ),
        ]

    header = "Case | hilt, s | Peer, s | Speed-up | hilt, MiB | Peer, MiB | hilt, SQNR dB | Peer, SQNR dB"
    return _table(f"Each case on `{target}`", header, (row(*each) for each in measured.items()))


def _cycles(measured):
    rows = (
        [
            name,
            f"{typical(sides['hilt'], 'cycles'):,.0f}",
            f"{typical(sides['peer'], 'cycles_with_our_vela'):,.0f}",
            f"{cycles_ratio(sides):.2f}x",
            f"{typical(sides['peer'], 'cycles'):,.0f}",
        ]
        for name, sides in measured.items()
    )
    header = "Case | hilt | Peer, with hilt's Vela | hilt over peer | Peer, with its own Vela"
    return _table("Vela's estimated cycles", header, rows)


def _memory(cases):
    figures = ("sum_of_peaks", "summed_rss", "summed_pss")
    rows = (
        [f"`{target}`", side, *(f"{typical(series, figure):.0f}" for figure in figures)]
        for target, measured in cases.items()
        for side, series in measured.get(LARGE_CASE, {}).items()
    )
    header = "Flow | Tool | Sum of each process's peak RSS | Peak of summed RSS | Peak of summed PSS"
    return _table("Peak memory for MobileNetV2, in MiB", header, rows)


def _pairs(results):
    rows = (
        [label, *(spread(times(results[row][side])) for side in sides)]
        for row, label, *sides in _PAIRS
        if row in results
    )
    return _table("Other times", "What | The first, s | The second, s", rows)


def _runtimes(measured):
    def row(title, medians):
        ours = (
            f"{1000 * medians[npu]:.1f} ({medians['micro'] / medians[npu]:.1f}x)" for npu in ("U55", "U85")
        )
        return [title, *ours, *(f"{1000 * medians[key]:.2f}" for key in ("micro", "litert", "xnnpack"))]

    header = "Model | U55 | U85 | TFLite Micro | LiteRT's reference kernels | XNNPACK"
    return _table("One inference, in ms", header, (row(*each) for each in measured.items()))


def _evaluations(measured):
    rows = (
        [title, f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}x"] for title, (one, two) in measured.items()
    )
    return _table("Samples a second in `evaluate`", "Evaluation | One | Two | Speed-up", rows)


def _profile(measured):
    def share(runs, part):
        return f"{sum(each.get(part, 0) for each in runs) / sum(sum(each.values()) for each in runs):.0%}"

    parts = [*dict.fromkeys(PARTS.values()), REST] if measured else []
    rows = ([part, *(share(runs, part) for runs in measured.values())] for part in parts)
    return _table("Where a first check's time goes", " | ".join(["Part", *measured]), rows)


def _scaling(results):
    rows = (
        [
            f"{each['size']:,} and {10 * each['size']:,} {each['label']}",
            f"`{each['target']}`",
            *map(spread, scaled_times(each)),
            f"{time_growth(each):.1f}x",
            *(f"{typical(each[size], 'sum_of_peaks'):.0f}" for size in ("small", "large")),
            f"{memory_growth(each):.2f}x",
        ]
        for row in ("layers", "size", "tests")
        for each in results.get(row, [])
    )
    header = "Job | Target | Small, s | Large, s | Growth | Small, MiB | Large, MiB | Growth"
    return _table("Scaling", header, rows)


def _layer_profile(scalings):
    def parts(process):
        return {"all else": process["seconds"][0] - sum(process["parts"].values()), **process["parts"]}

    def rows(each):
        for part in parts(each["large"][0]):
            small, large = (
                median(parts(process)[part] for process in each[size]) for size in ("small", "large")
            )
            yield [each["label"], part, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}x"]

    on_npu = [row for each in scalings if each["target"] == NPU for row in rows(each)]
    return _table(
        f"Where the time for layers goes, on `{NPU}`", "Job | Part | Small, s | Large, s | Growth", on_npu
    )
