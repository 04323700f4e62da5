"""From series of measurements to single figures."""

from statistics import median


def times(series, less=0):
    return [each - less for process in series for each in process["seconds"]]


def speed_up(slow, fast):
    return median(times(slow)) / median(times(fast))


def typical(series, figure):
    return median(process[figure] for process in series)


def ratio(sides, figure):
    """hilt's figure over the peer's."""
    return typical(sides["hilt"], figure) / typical(sides["peer"], figure)


def cycles_ratio(sides):
    """With one Vela for both, so that it is the lowerings that are compared."""
    return typical(sides["hilt"], "cycles") / typical(sides["peer"], "cycles_with_our_vela")


def scaled_times(scaling):
    """Those of the small and of the large job, without pytest's start-up, which would hide growth."""
    start_up = median(times(scaling["start_up"])) if "start_up" in scaling else 0
    return times(scaling["small"], start_up), times(scaling["large"], start_up)


def time_growth(scaling):
    small, large = map(median, scaled_times(scaling))
    return large / small if small > 0 else float("inf")


def memory_growth(scaling):
    return typical(scaling["large"], "sum_of_peaks") / typical(scaling["small"], "sum_of_peaks")
