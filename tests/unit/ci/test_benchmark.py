"""The benchmark's arithmetic, tables and handling of processes. Nothing here is timed or needs the peer."""

import json
import sys

import pytest

from benchmarks.goals import goals
from benchmarks.measure import NPU, TOSA
from benchmarks.peer import FORMAT, Peer
from benchmarks.processes import Failed, run
from benchmarks.tables import caveats, markdown

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def series(*seconds, mib=100, **figures):
    memory = {"sum_of_peaks": mib, "summed_rss": mib - 10, "summed_pss": mib - 20}
    return [
        {"seconds": [each], "late_imports": [], "cache_files": 1, **memory, **figures} for each in seconds
    ]


def measured(results):
    return [(round(goal.measured, 6), goal.reached) for goal in goals(results)]


def test_speed_is_a_geometric_mean_of_ratios_of_medians_and_the_worst_case_counts_alone():
    cases = {
        "add": {"hilt": series(1, 9, 0.5, sqnr_db=38), "peer": series(4, sqnr_db=37)},
        "cosine": {"hilt": series(0.5, sqnr_db=35), "peer": series(17, 18, 99, sqnr_db=28)},
    }
    results = {"cases": {TOSA: cases}}
    assert measured(results) == [(12, False), (4, False)]
    page = markdown(results).splitlines()
    assert "| The same, worst case (add) | 4.00x | at least 5x | **no**, on 2 of 8 cases |" in page
    assert "| add | 1.000 (0.500 to 9.000) | 4.000 (one run) | 4.0x | 100 | 100 | 38.0 | 37.0 |" in page


def test_memory_and_cycles_must_not_be_above_the_peers():
    ours = series(1, mib=510, cycles=900, sqnr_db=15)
    theirs = series(8, mib=500, cycles=1000, cycles_with_our_vela=1200)
    results = {"cases": {NPU: {"mobilenet_v2": {"hilt": ours, "peer": theirs}}}}
    assert measured(results)[1:] == [(1.02, False), (0.75, True)]
    page = markdown(results).splitlines()
    assert "| mobilenet_v2 | 900 | 1,200 | 0.75x | 1,000 |" in page
    assert f"| `{NPU}` | hilt | 510 | 500 | 490 |" in page


def test_each_pair_is_divided_the_right_way_and_a_goal_that_is_just_met_is_reached():
    results = {
        "process": {"hilt": series(2), "peer": series(8)},
        "warm": {"empty": series(4), "warm": series(2)},
        "inference": {"model": series(1), "reference": series(5)},
    }
    assert measured(results) == [(4, True), (2, False), (5, True)]


def test_the_slower_npu_counts_against_tflite_micro_and_two_cores_against_one():
    medians = {"U55": 0.004, "U85": 0.008, "micro": 0.012, "litert": 0.006, "xnnpack": 0.0004}
    results = {
        "release": {"hilt": series(1), "release": series(2)},
        "runtimes": {"ResNet-8": medians, "Keyword spotting": medians},
        "evaluate": {"A": [10, 17]},
        "profile": {"add": [{"The cache": 1, "Emitting TOSA": 2}, {"Emitting TOSA": 1}]},
    }
    assert measured(results) == [(0.5, True), (1.5, False), (1.5, True), (1.7, True)]
    page = markdown(results).splitlines()
    assert "| ResNet-8 | 4.0 (3.0x) | 8.0 (1.5x) | 12.00 | 6.00 | 0.40 |" in page
    assert "| The cache | 25% |" in page


def test_start_up_does_not_hide_growth_and_the_worst_target_counts():
    def suite(target, seconds, mib):
        sizes = {"start_up": series(3), "small": series(4), "large": series(seconds, mib=mib)}
        return {"label": "tests", "target": target, "size": 100, **sizes}

    results = {"tests": [suite(TOSA, 13, 120), suite(NPU, 18, 101)]}
    assert measured(results) == [(15, False), (1.2, False)]
    assert f"| 100 and 1,000 tests | `{NPU}` | 1.000 (one run) | 15.000 (one run) | 15.0x |" in markdown(
        results
    )


def test_a_run_that_fell_short_of_the_method_says_so():
    sides = {"hilt": series(1, cache_files=0), "peer": series(9, late_imports=["sympy"])}
    imported, unpaid = caveats({"cases": {TOSA: {"add": sides}}})
    assert imported == "Timed runs of the peer imported sympy"
    assert "1 of hilt's timed runs wrote nothing to the cache" in unpaid


def test_saved_results_of_the_peer_are_reused_and_missing_ones_are_not_made_up(tmp_path):
    saved = tmp_path / "peer.json"
    saved.write_text(json.dumps({"format": FORMAT, "results": {"pytest 0": {"seconds": [7]}}}))
    peer = Peer(tmp_path / "python", reuse_from=saved)
    assert peer.one_op_test(0) == {"seconds": [7]}
    with pytest.raises(Failed, match="HILT_PEER_VENV"):
        peer.one_op_test(1)


@linux_only
def test_a_failed_process_fails_the_benchmark_with_its_log(tmp_path):
    with pytest.raises(Failed, match=r"status 3; its log ends:\s+too noisy"):
        run(["sh", "-c", "echo too noisy; exit 3"], tmp_path)


@linux_only
def test_a_process_is_ended_at_its_deadline(tmp_path):
    with pytest.raises(Failed, match="did not finish"):
        run(["sleep", "60"], tmp_path, deadline_s=0.05)


@linux_only
def test_memory_includes_a_process_s_children(tmp_path):
    holder = "import time; held = b'x' * (64 << 20); time.sleep(0.5)"
    figures = run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, holder], tmp_path)
    assert 64 < figures["summed_pss"] <= figures["sum_of_peaks"] < 128
