"""Ten nights on a board's stand-in: in the terminal, by `hilt compare`, in JUnit and on the page."""

import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from hilt.harness.cli import main
from hilt.harness.report.files import ReportFiles
from hilt.harness.report.plain import encode
from support.nights import play_nights
from support.report_page import Page
from support.report_suite import by_name, read_report

pytest.importorskip("selenium", reason="needs the dev extra")

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from support.browser import chromium, is_installed, set_screen

pytestmark = pytest.mark.skipif(not is_installed(), reason="needs chromium and chromedriver")

RED = ("red", "weights", r"a mismatch; red since run 3 \(n3, [\d-]+\), when this changed: the model")
NEWS = {
    1: [],
    2: [],
    3: [("new", "weights", r"a mismatch; it did not fail in run 2 .*; changed: the model")],
    4: [RED],
    5: [
        RED,
        ("moved", "flags", r".*sram_bytes .*; changed: compiler_flags \(none to --memory-mode=Sram_Only\)"),
    ],
    6: [RED, ("flaky", "steady", "on mps3-a, .* in 1 of its last 6 runs there; changed: nothing")],
    7: [("fixed", "weights", r"it failed in run 6 .*; changed: the model")],
    8: [("new", "steady", r"a fault of the lab; it did not fail in run 7 .*; changed: nothing")],
    9: [("fixed", "steady", r"the lab's fault of run 8 .* is gone; changed: nothing")],
    10: [("moved", "data", r"sqnr_db [\d.]+ to [\d.]+ \(worse\) since run 9 .*; changed: the data")],
}
WORDS = {
    "new": ("newly failing", "Newly failing"),
    "red": ("still failing", "Still failing"),
    "flaky": ("flaky", "Flaky"),
    "fixed": ("fixed", "Fixed"),
    "moved": ("figures that moved", "Figures moved"),
}
SCREENS = {"desktop": (1440, 900), "phone": (390, 780)}


def id_of(name):
    return f"test_it.py::test_{name}[mps3-a]"


def test_nights(tmp_path, subtests, capsys, monkeypatch):
    """One test, so that the nights are played once."""
    printed = play_nights(tmp_path)
    monkeypatch.chdir(tmp_path)
    with subtests.test("terminal"):
        terminal(printed)
    for check in (compare, records_and_junit):
        with subtests.test(check.__name__):
            check(tmp_path, capsys)
    large = large_report(tmp_path)
    with chromium() as browser:
        page = Page(browser)
        for screen, size in SCREENS.items():
            set_screen(browser, *size)
            for check in (attribution, trends, back, links, filters, replay, order, legible, tab):
                with subtests.test(f"{check.__name__} on a {screen}"):
                    check(page, large if check in (tab, order) else tmp_path)
                    assert browser.get_log("browser") == []
                    browser.save_screenshot(tmp_path / f"{screen}-{check.__name__}.png")


def terminal(printed):
    for night, news in NEWS.items():
        section = re.search(r"= hilt history =+\n.*this is run (\d+);.*\n((?:[^-=].*\n)*)", printed[night])
        lines = (f"{WORDS[kind][0]}\n  {re.escape(id_of(name))}: {text}\n" for kind, name, text in news)
        assert int(section[1]) == night
        assert re.fullmatch("".join(lines), section[2]), (night, section[2])


def compare(folder, capsys):
    assert main(["compare", "night-2", "night-5"]) == 1
    text = capsys.readouterr().out
    assert "\n1 newly failing, 1 with figures that moved\n" in text
    assert re.search(
        r"test_weights.*: a mismatch; it did not fail in the old run \(n2, .*changed: the model\n", text
    )
    assert (
        main(["compare", "night-5", "night-7", "--markdown"]) == main(["compare", "night-3", "night-4"]) == 0
    )
    assert (
        f"### Fixed\n\n| Test | What |\n|---|---|\n| `{id_of('weights')}` | `it failed in"
        in capsys.readouterr().out
    )


def records_and_junit(folder, capsys):
    old, new = (read_report(folder / f"night-{night}") for night in (2, 3))
    before, after = (by_name(each)["test_weights"]["checks"][0] for each in (old, new))
    assert set(after["hashes"]) == {"model", "data", "program", "stream", "firmware"}
    same = {key for key in after["hashes"] if after["hashes"][key] == before["hashes"][key]}
    assert same == {"data", "firmware"}
    assert (new["run"]["label"], new["run"]["firmware"]) == ("n3", {"mps3-a": after["hashes"]["firmware"]})
    assert after["metrics"]["cycles"]
    for night, tag, counts in ((8, "error", ("1", "0")), (3, "failure", ("0", "1"))):
        (suite,) = ElementTree.parse(folder / f"junit-{night}.xml").getroot()
        assert [each.tag for each in suite.iter() if each.tag in ("error", "failure")] == [tag]
        assert (suite.get("errors"), suite.get("failures"), suite.get("tests")) == (*counts, "4")


def attribution(page, folder):
    for night, news in NEWS.items():
        page.open(folder / f"night-{night}")
        chips = page.each("#outcomes [data-outcome^=is-]", "each.dataset.outcome")
        assert chips == [f"is-{kind}" for kind, _, _ in news]
        for kind, name, text in news:
            page.choose(f"test_{name}")
            (found,) = page.each(".finding")
            assert re.fullmatch(f"{WORDS[kind][1]}: {text}", found)


def trends(page, folder):
    page.open(folder / "night-10", f"#{id_of('flags')}")
    titles = [each.partition(" over")[0] for each in page.each(".trend h4")]
    assert titles == ["SQNR", "Cycles", "Estimated cycles", "SRAM"]
    heights = page.each(".trend:last-child circle", "each.cy.baseVal.value")
    assert heights == [heights[0]] * 4 + [heights[-1]] * 6
    assert heights[-1] < heights[0]
    page.choose("test_weights")
    assert [each[:5] for each in page.each(".trend:first-child .blamed")] == [
        "run 3",
        "run 4",
        "run 5",
        "run 6",
    ]


def is_in_view(page, selector):
    top, height = page.each(selector, "[each.getBoundingClientRect().top, innerHeight]")[0]
    return 0 <= top < height - 100


def back(page, folder):
    page.open(folder / "night-6")
    for name in ("flags", "data"):
        page.choose(f"test_{name}")
    for name in ("flags", "weights"):
        page.browser.back()
        WebDriverWait(page.browser, 10).until(lambda _, name=name: page.each("h2") == [id_of(name)])


def links(page, folder):
    page.open(folder / "night-6", "#test_it.py::test_gone[mps3-a]%")
    assert (page.each("h2"), is_in_view(page, "#detail .notice")) == ([], True)
    assert page.one("#detail").text.startswith("This report has no result test_it.py::test_gone[mps3-a]%.")
    for address in (id_of("steady"), "test_it.py%3A%3Atest_steady%5Bmps3-a%5D"):
        page.open(folder / "night-6", f"#{address}")
        assert (page.each("h2"), is_in_view(page, "h2")) == ([id_of("steady")], True)


def filters(page, folder):
    page.open(folder / "night-6")
    page.one("#outcomes [data-outcome=is-flaky]").click()
    page.one("#text").send_keys("mps3")
    for _ in range(2):
        assert (page.rows(), page.each("h2")) == (["test_steady"], [id_of("steady")])
        assert page.each("#text", "each.value") == ["mps3"]
        page.browser.refresh()
    page.one("#text").send_keys("?x")
    page.browser.refresh()
    assert page.each("#detail") == ["No result passes the filters."]


def replay(page, folder):
    page.open(folder / "night-3", f"#{id_of('weights')}")
    page.browser.execute_script("arguments[0].focus()", page.one("#detail a"))
    page.press(Keys.TAB)
    command = page.browser.execute_script("return String(getSelection())")
    page.press(Keys.TAB, Keys.ENTER)
    page.one("#text").send_keys(Keys.CONTROL, "v")
    assert page.each("#text", "each.value") == [command]
    page.open(folder / "night-3", f"#{id_of('weights')}")
    shutil.copy(folder / "night-3/replay" / page.one("#detail a").text, folder)
    assert main([*shlex.split(command)[1:], "--target", "corstone-300:model"]) == 1
    assert "Add --lab" in page.one("#detail dl").text


def legible(page, folder):
    page.open(folder / "night-6", f"#{id_of('weights')}")
    sizes = page.each("svg text", "11 * each.getScreenCTM().a")
    assert len(sizes) > 30
    assert min(sizes) >= 10
    assert set(page.each("html, #detail, #detail .wide", "each.scrollWidth <= each.clientWidth")) == {True}


def large_report(folder):
    report = read_report(folder / "night-3")
    run, failed = encode(report["run"]), by_name(report)["test_weights"]
    files, (check,) = ReportFiles(folder / "large", run), failed["checks"]
    for index in range(400):
        metrics = {"cycles": (index + 100) % 400, "sram_bytes": (index + 200) % 400}
        own = {
            "checks": [check | {"metrics": metrics, "sqnr_db": (index + 77) % 400}],
            "seconds": (index + 50) % 400,
        }
        files.settle(encode(failed | own | {"id": f"t::case{index}", "test": f"t::case{index}"}))
    files.update([], run)
    return folder / "large"


def order(page, folder):
    page.open(folder)
    firsts = {"Longest test": 349, "Most cycles": 299, "Most SRAM": 199, "Lowest SQNR": 323}
    for label, index in firsts.items():
        Select(page.one("#sort")).select_by_visible_text(f"{label} first")
        assert (page.rows()[0], page.each("h2")) == (f"case{index}", [f"t::case{index}"])
    page.browser.refresh()
    assert page.rows()[:2] == ["case323", "case324"]


def tab(page, folder):
    page.open(folder, "#t::case250")
    assert page.each("[aria-current=true]", "each.closest('tr').sectionRowIndex") == [250]
    page.open(folder)
    page.choose("case3")
    page.press(Keys.TAB)
    page.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert page.browser.switch_to.active_element.get_attribute("id") == "detail"
    assert (page.each("#scroller", "each.scrollTop < 500"), len(page.rows())) == ([True], 100)
