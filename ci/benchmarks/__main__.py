"""Measures hilt and ExecuTorch's Arm backend in turn, and prints the figures for docs/performance.md."""

import argparse
import os
import platform
import re
import signal
import sys
import time
from pathlib import Path

from .measure import NPU, PROFILED, SCALED_MODELS, TOSA, Bench
from .peer import Peer
from .processes import ROOT, Failed
from .tables import caveats, markdown

ROWS = (
    "tosa",
    "npu",
    "process",
    "warm",
    "inference",
    "runtimes",
    "evaluate",
    "profile",
    "layers",
    "size",
    "tests",
)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(prog="ci/benchmark", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, help="tosa and npu also give memory, and npu cycles")
    add("--cases", nargs="+", metavar="CASE", help="for the rows tosa and npu; default: all eight")
    add("--repeats", type=positive, default=3, metavar="N", help="timed runs for each figure; default: 3")
    long_runs = "the same for the peer's MobileNetV2 and the tenfold jobs; default: 1"
    add("--long-repeats", type=positive, default=1, metavar="N", help=long_runs)
    add("--release", type=Path, metavar="DIR", help="a checkout of an earlier hilt, for the row process")
    add("--save-peer", type=Path, metavar="FILE", help="keep the peer's results")
    add("--reuse-peer", type=Path, metavar="FILE", help="measure the peer only where this file has no result")
    options = parser.parse_args()
    if options.reuse_peer and not options.reuse_peer.is_file():
        parser.error(f"{options.reuse_peer} is not a file; write it with --save-peer")
    return options


def measure(bench, rows, cases, release, results):
    """Fills `results` as it goes, so that a failure loses nothing that came before it."""
    if unknown := set(cases) - set(bench.hilt["floors_db"]):
        raise Failed(f"no case is named {min(unknown)}; choose from {', '.join(bench.hilt['floors_db'])}")
    for row, target in (("tosa", TOSA), ("npu", NPU)):
        for name in cases if row in rows else ():
            sides = bench.case(target, name)
            results.setdefault("cases", {}).setdefault(target, {})[name] = sides
    singles = {
        "process": bench.whole_process,
        "warm": bench.warm_cache,
        "inference": bench.second_inference,
        "runtimes": bench.inferences,
        "evaluate": bench.evaluations,
        "profile": lambda: {name: bench.profile(name) for name in PROFILED},
    }
    for row, measure_row in singles.items():
        if row in rows:
            results[row] = measure_row()
    if release and "process" in rows:
        results["release"] = bench.beside_release(release)
    for row, models in SCALED_MODELS.items():
        if row in rows:
            results[row] = [bench.scaled_model(target, *model) for model in models for target in (TOSA, NPU)]
    if "tests" in rows:
        results["tests"] = [bench.scaled_suite(target) for target in (TOSA, NPU)]


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = ", ".join(f"{name}={os.environ[name]}" for name in _THREAD_VARIABLES if name in os.environ)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {threads or 'default thread counts'}"
    )


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    peer_python = Path(os.environ.get("HILT_PEER_VENV") or ROOT / "build/peer", "bin/python").absolute()
    results, notes, status = {}, [f"Machine: {machine()}"], 0
    start, load = time.monotonic(), os.getloadavg()[0]
    try:
        peer = Peer(peer_python, options.reuse_peer, options.save_peer)
        bench = Bench(peer, options.repeats, options.long_repeats)
        notes.append(f"hilt: {bench.hilt['versions']}")
        if {"tosa", "npu", "process"} & set(options.rows):
            notes.append(f"Peer: {peer.versions()}")
        if options.reuse_peer:
            notes.append(f"**The peer's figures are reused** from {options.reuse_peer} where it has them")
        measure(bench, options.rows, options.cases or list(bench.hilt["floors_db"]), options.release, results)
    except Failed as failure:
        print(f"ci/benchmark: {failure}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    notes.append(
        f"Run: {options.repeats} repeats, {(time.monotonic() - start) / 60:.1f} minutes, "
        f"load average {load:.1f} before and {os.getloadavg()[0]:.1f} after"
    )
    if status:
        notes.append("**The run did not finish**")
    if results:
        print(*(f"- {note}." for note in [*notes, *caveats(results)]), "", markdown(results), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
