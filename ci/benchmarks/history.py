"""Prints what a year of nights costs: figures for docs/performance.md. `ci/bench-report` runs it."""

import json
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from hilt.harness.history.entries import entry_of, run_of
from hilt.harness.history.ledger import Ledger
from hilt.harness.history.store import Store
from hilt.harness.report.files import ReportFiles
from hilt.harness.report.plain import encode
from support.browser import chromium
from support.report_page import run_suite

NIGHTS, RESULTS, REPEATS = 365, 5000, 5
SUITE = """
from support.small_models import conv, sample
def test_it(hilt): hilt.check(conv(), sample())
"""


def results_of(night, real):
    """Every result's measured cycles differ from night to night, and each model changes once a month."""
    (check,), rng = real["checks"], random.Random(night)
    for index in range(RESULTS):
        version = (night + index) // 30
        own = {
            "hashes": check["hashes"] | {"model": f"{index:06}{version:06}"},
            "metrics": check["metrics"] | {"cycles": 1_000_000 + rng.randrange(5000)},
            "sqnr_db": 30 + version % 7,
        }
        name = f"tests/test_models.py::test_model[{index}]"
        yield real | {"id": name, "test": name, "checks": [check | own]}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "test_it.py").write_text(SUITE)
        run_suite(folder, "--target=corstone-300:model", "--hilt-report=one", status=0)
        report, path = json.loads((folder / "one/report.json").read_text()), folder / "history.db"
        run, (real,) = report["run"], report["results"]
        with closing(Store(path)) as store:
            for night in range(NIGHTS):
                of_night = run_of(run, "")
                store.add(
                    run, {(x["test"], x["target"]): entry_of(x, of_night) for x in results_of(night, real)}
                )

        began, ledger = time.process_time(), Ledger(path, run)
        results = [each | {"history": ledger.judge(each)} for each in results_of(NIGHTS, real)]
        ledger.finish()
        seconds, encoded = time.process_time() - began, encode(run | {"history": {"runs": ledger.run_names}})
        files = ReportFiles(folder / "report", encoded)
        for result in results:
            files.settle(encode(result))
        files.rewrite([], encoded)

        page, loads = folder / "report/index.html", []
        with chromium() as browser:
            for _ in range(REPEATS):
                browser.get("about:blank")
                began = time.perf_counter()
                browser.get(page.as_uri())
                assert browser.execute_script("return document.querySelector('.trend').offsetHeight")
                loads.append(time.perf_counter() - began)
        sizes = (f"{each.stat().st_size / 1e6:.0f} MB" for each in (path, page))
        print("| History | `index.html` | Reading and adding a run | Load |\n|---|---|---|---|")
        print(f"| {' | '.join(sizes)} | {seconds:.1f} s | {median(loads):.2f} s |")


if __name__ == "__main__":
    main()
