"""What is said of a test, given its results from the oldest to the newest."""

import pytest

from hilt.harness.history.entries import Entry, Run
from hilt.harness.history.findings import findings_for

USUAL = {
    "model": "m",
    "data": "d",
    "program": "p",
    "stream": "s",
    "firmware": "f",
    "device": "a",
    "checks": "1",
}


def said(*results):
    """Each is an outcome, or one with the facts and versions that differ from the usual."""
    entries = []
    for number, result in enumerate(results, 1):
        outcome, changes = (result, {}) if isinstance(result, str) else result
        versions = {name: changes.get(name, "1") for name in ("hilt", "ethos-u-vela", "os")}
        entries.insert(0, Entry(Run(f"run {number}", versions), outcome, {}, USUAL | changes))
    return {each.kind: each.text for each in findings_for(entries[0], entries[1:])}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"os": "2"}, "nothing"),
        ({"model": "x", "program": "x", "stream": "x"}, "the model"),
        ({"data": "x", "=max_steps": "0"}, "the data, max_steps (none to 0)"),
        ({"hilt": "2", "program": "x"}, "hilt (1 to 2)"),
        ({"hilt": "2", "model": "x"}, "the model, or how it is imported, hilt (1 to 2)"),
        ({"ethos-u-vela": "2", "stream": "x"}, "Vela (1 to 2)"),
        ({"firmware": "x"}, "the firmware"),
        ({"device": "b"}, "the device (a to b)"),
        ({"program": "x", "stream": "x"}, "the program"),
    ],
)
def test_each_change_is_named(changes, words):
    assert said("passed", ("mismatch", changes)) == {
        "new": f"a mismatch; it did not fail in run 1; changed: {words}"
    }


def test_fewer_checks_are_not_taken_for_another_model():
    text = said(("passed", {"checks": "2", "model": "both"}), "mismatch")["new"]
    assert text.endswith("cannot be compared, as they made unequal numbers of checks")
    assert "changed: nothing else" in text


def test_a_night_without_a_lab_neither_starts_nor_ends_a_failure():
    assert "red since run 2," in said("passed", "mismatch", "lab", "mismatch")["red"]
    assert said("passed", "lab", "mismatch") == {
        "new": "a mismatch; it did not fail in run 1; changed: nothing"
    }
    assert "it failed in run 2" in said("passed", "mismatch", "lab", ("passed", {"model": "x"}))["fixed"]


def test_a_mismatch_that_goes_away_by_itself_is_flaky_and_not_fixed():
    assert list(said("passed", "mismatch", "passed")) == ["flaky"]
    again = said("passed", "mismatch", "passed", "mismatch")
    assert list(again) == ["new", "flaky"]
    assert again["flaky"].startswith("on a, it failed or needed another try in 2 of its last 4 runs there")
    assert said("passed", "mismatch", "passed", "passed") == {}


def test_known_failures_and_a_tests_own():
    assert (list(said("known", "mismatch")), said("mismatch", "known")) == (["new"], {})
    assert list(said("failed", "passed")) == list(said("known", "passed")) == ["fixed"]
    assert said("mismatch", "mismatch") == {"red": "a mismatch; red since run 1 or earlier"}
