"""The memory of a process and its descendants, in MiB, from Linux's /proc."""

from contextlib import suppress
from pathlib import Path

_GONE = (FileNotFoundError, ProcessLookupError)


def family(pid):
    children = []
    with suppress(*_GONE):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def sizes(pid, file):
    """Empty for a process that has ended."""
    with suppress(*_GONE):
        lines = map(str.split, Path(f"/proc/{pid}/{file}").read_text().splitlines())
        return {words[0].rstrip(":"): int(words[1]) / 1024 for words in lines if words[-1] == "kB"}
    return {}


def sum_of_peaks(pid):
    """The kernel keeps each peak, so no moment's summed RSS was above this."""
    return sum(sizes(member, "status").get("VmHWM", 0) for member in family(pid))


class Peaks:
    """The highest figures that `sample` has seen."""

    def __init__(self):
        self.sum_of_peaks = self.summed_rss = self.summed_pss = 0

    def sample(self, pid):
        statuses = {member: sizes(member, "status") for member in family(pid)}
        rss = sum(status.get("VmRSS", 0) for status in statuses.values())
        # Reading PSS walks the page tables, so it is read only while RSS is at a new height.
        if int(rss) > self.summed_rss:
            pss = sum(sizes(member, "smaps_rollup").get("Pss", 0) for member in statuses)
            self.summed_pss = max(self.summed_pss, pss)
        self.summed_rss = max(self.summed_rss, rss)
        self.sum_of_peaks = max(self.sum_of_peaks, sum(each.get("VmHWM", 0) for each in statuses.values()))
