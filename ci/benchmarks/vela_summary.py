"""The summary that the `vela` command writes."""

import csv


def cycles_in(folder):
    [summary] = folder.rglob("*_summary_*.csv")
    with summary.open(newline="") as file:
        [row] = csv.DictReader(file)
    return round(float(row["cycles_total"]))
