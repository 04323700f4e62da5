import pickle

from hilt.harness.records import CheckRecord
from hilt.harness.report.summary import Totals


def totals_of(records):
    totals = Totals()
    for record in records:
        totals.add(record)
    return totals


def test_figures_are_the_worst_of_the_checks_that_passed():
    records = [
        CheckRecord("npu", "error"),
        CheckRecord("npu", "passed", ["b"], 1, 0.0, device="left"),
        CheckRecord("npu", "mismatched", ["a"], 9, -5.0),
        CheckRecord("npu", "passed", ["b"], 0, 30.0, [f"n{index}" for index in range(10)]),
    ]
    assert totals_of(records).lines() == [
        "2 checks passed, 1 mismatch, 1 error",
        "ran on left",
        "compared with a, b",
        "passed with at most 1 step from the reference; lowest SQNR against the source 0.0 dB",
        "1 ran partly on the host: n0, n1, n2, n3, n4, n5, n6, n7 and 2 more",
    ]


def test_totals_do_not_grow_with_the_number_of_checks():
    def size(count):
        checks = (
            CheckRecord("npu", "passed", ["a"], 0, 40.0 + i, ["n"], model=f"m{i}") for i in range(count)
        )
        return len(pickle.dumps(totals_of(checks)))

    assert size(3000) == size(300)
