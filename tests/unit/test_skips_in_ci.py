"""The rule of tests/conftest.py that turns skips into failures."""

import pytest

from support.checkout import ROOT


@pytest.mark.parametrize(
    ("ci", "outcomes"),
    [("true", {"failed": 1, "errors": 2, "skipped": 2}), ("", {"skipped": 5})],
)
def test_only_skips_that_an_install_would_cure_fail(pytester, monkeypatch, ci, outcomes):
    monkeypatch.setenv("CI", ci)
    monkeypatch.delenv("HILT_TEST_DATA", raising=False)
    pytester.makeconftest((ROOT / "tests/conftest.py").read_text())
    pytester.makeini("[pytest]\nmarkers = may_skip")
    pytester.makepyfile(
        test_whole_file="import pytest; pytest.importorskip('an_absent_extra')",
        test_single="""
            import pytest

            def test_extra(): pytest.importorskip("an_absent_extra")

            @pytest.mark.skipif(True, reason="needs a tool")
            def test_tool(): pass

            def test_without_data(test_data): pass

            @pytest.mark.may_skip
            def test_board(): pytest.skip("needs a board")

            @pytest.mark.xfail
            def test_known_fault(): assert False
        """,
    )
    pytester.runpytest("--continue-on-collection-errors").assert_outcomes(xfailed=1, **outcomes)
