"""Prints what a report costs to write and to use."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from support.browser import chromium

# Every tenth result repeats a real mismatch of ds_cnn, with its diagnosis, and the others a real pass.
SUITE = """
import os, pytest
from hilt.fixtures import zoo
from hilt.harness import Mismatch, connect
from hilt.harness.records import CheckRecord

CASE = zoo.build("ds_cnn")
with connect("tosa-int") as target:
    result = target.check(CASE.model, *CASE.inputs, calibration=CASE.calibration)
    with pytest.raises(Mismatch) as caught:
        target.check(CASE.model, 3 * CASE.inputs[0], calibration=CASE.calibration)
PASS = CheckRecord(result.engine, "passed", result.compared_with, None, result.sqnr_db)

@pytest.mark.parametrize("index", range(int(os.environ["RESULTS"]) // 2))
def test_it(hilt, index):
    if index % 10 == 0:
        raise caught.value.with_traceback(None)
    hilt.session.record(PASS)
"""
CONFTEST = """
import time
from hilt.harness.report import recorder

seconds = 0.0

def timed(method):
    def wrapper(*args):
        global seconds
        start = time.process_time()
        method(*args)
        seconds += time.process_time() - start
    return wrapper

recorder.Recorder._update = timed(recorder.Recorder._update)
recorder.ReportFiles.rewrite = timed(recorder.ReportFiles.rewrite)

def pytest_unconfigure():
    with open("seconds", "w") as file:
        file.write(str(seconds))
"""
FILTER = """
const [box, start] = [document.getElementById("text"), performance.now()];
box.value = arguments[0];
box.dispatchEvent(new Event("input", { bubbles: true }));
document.body.offsetHeight;
return performance.now() - start;
"""
REPEATS = 5


def measure(browser, folder, count):
    options = [
        "--target=tosa-int,tosa-fp",
        "--hilt-report=.",
        "--tb=line",
        "-p",
        "no:hilt.harness.plugin.bundles",
    ]
    environment = os.environ | {"RESULTS": str(count)}
    command = [sys.executable, "-m", "pytest", *options]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=1200, check=False)
    assert len(json.loads((folder / "report.json").read_text())["results"]) == count
    page, loads, filters = folder / "index.html", [], []
    for _ in range(REPEATS):
        browser.get("about:blank")
        start = time.perf_counter()
        browser.get(page.as_uri())
        browser.execute_script("return document.body.offsetHeight")
        loads.append(time.perf_counter() - start)
        filters.append(max(browser.execute_script(FILTER, text) for text in ("test", "quantization", "")))
    writing = float((folder / "seconds").read_text())
    size = page.stat().st_size / 1e6
    return (
        f"| {count:,} | {writing:.1f} s | {size:.1f} MB | {median(loads):.2f} s | {median(filters):.0f} ms |"
    )


def main():
    print("| Results | Writing | `index.html` | Load | Filter |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = Path(scratch)
        (folder / "test_it.py").write_text(SUITE)
        (folder / "conftest.py").write_text(CONFTEST)
        for count in (1000, 5000, 10_000):
            print(measure(browser, folder, count), flush=True)


if __name__ == "__main__":
    main()
