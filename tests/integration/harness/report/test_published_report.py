"""The report's folder is what CI publishes, so a bundle's weights and inputs go there only on request."""

import shlex
from pathlib import Path

import pytest

from hilt.harness import cli
from support.report_suite import read_report
from support.scripted_checks import scripted_runner


@pytest.fixture
def run(pytester, monkeypatch):
    pytester.makepyfile(
        test_it="""
        from support.bundles import TOO_STRICT
        from support.small_models import conv, sample

        def test_it(hilt): hilt.check(conv(), sample(), tolerance=TOO_STRICT)
        """
    )
    return scripted_runner(pytester, monkeypatch)


@pytest.mark.parametrize(
    ("report", "options", "place"),
    [
        ("a report", [], "hilt-out"),
        ("hilt-out/nightly", [], "hilt-out"),
        ("a report", ["--hilt-out=kept here"], "kept here"),
        ("a report", ["--hilt-report-bundles"], "a report/replay"),
        ("a report", ["-o", "hilt_report_bundles=true", "--hilt-out=other"], "a report/replay"),
    ],
)
def test_both_commands_find_the_bundle(run, monkeypatch, report, options, place):
    output = run(f"--hilt-report={report}", *options).stdout.str()
    bundle = Path(place, "test_it-tosa-int.zip")
    assert list(Path().rglob("*.zip")) == [bundle]
    assert f"replay: {shlex.join(['hilt', 'replay', str(bundle)])}" in output
    (problem,) = read_report(Path(report))["results"][0]["problems"]
    assert Path(report, problem["bundle"]).samefile(bundle)
    monkeypatch.chdir(report)
    assert cli.main(shlex.split(problem["replay"])[1:]) == cli.Exit.MISMATCH


@pytest.mark.parametrize("report", [".", "hilt-out"])
def test_default_folder_inside_the_report_gets_no_bundle(run, report):
    run(f"--hilt-report={report}").stdout.fnmatch_lines(["*no bundle: hilt-out is in the report's folder; *"])
    assert list(Path().rglob("*.zip")) == []
