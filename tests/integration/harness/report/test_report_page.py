"""index.html, in headless Chromium."""

import re
import shlex
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from hilt.harness import Score
from hilt.harness.layers import Layer
from hilt.harness.report.files import ReportFiles
from hilt.harness.report.plain import encode
from support.report_page import Page, run_suite
from support.report_suite import EVERY_OUTCOME, MARKUP, OUTCOMES, by_name, read_report

pytest.importorskip("selenium", reason="needs the dev extra")

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from support.browser import chromium, is_installed, set_screen

pytestmark = pytest.mark.skipif(not is_installed(), reason="needs chromium and chromedriver")
TARGETS = ["tosa-int", "corstone-300:model"]
CONNECTS = """
from hilt.harness import connect
from support.small_models import conv, sample

def test_it():
    for name in ("corstone-300:model", "tosa-fp"):
        with connect(name) as target: target.check(conv(), sample())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    suite = tmp_path_factory.mktemp("suite")
    (suite / "test_it.py").write_text(EVERY_OUTCOME)
    raw_ids = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support=true"
    run_suite(suite, "--hilt-report=a #1 report", f"--target={','.join(TARGETS)}", "-o", raw_ids, status=1)
    return suite / "a #1 report"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    page = Page(browser)
    page.open(folder)
    yield page
    assert browser.get_log("browser") == []  # script errors, and whatever the policy refused


def test_page(page, folder, subtests):
    """One test, so that pytest-xdist's workers do not each run the suite and start a browser."""
    checks = matrix, filters, failure, plots, markup, keyboard, colours, caveats, scores_and_layers
    for check in (*checks, long_and_unfinished):
        page.open(folder)
        with subtests.test(check.__name__):
            check(page, folder)
    set_screen(page.browser, 390, 780)
    for check in (matrix, failure):
        page.open(folder)
        with subtests.test(f"{check.__name__} on a phone"):
            check(page, folder)
            assert min(page.each("svg text", "11 * each.getScreenCTM().a")) >= 10
    with subtests.test("connect"):
        column_of_connect(page, folder.parent / "connect")


def column_of_connect(page, suite):
    """tosa-int, the default, runs nothing, and tosa-fp has no result of its own."""
    suite.mkdir()
    (suite / "test_it.py").write_text(CONNECTS)
    run_suite(suite, "--hilt-report=r", status=0)
    page.open(suite / "r")
    assert page.each("#matrix thead th", "each.firstChild.data") == ["Test", "corstone-300:model"]
    assert page.each("#matrix tbody button", "each.dataset.outcome") == ["passed"]


def matrix(page, folder):
    assert page.each("#matrix thead th", "each.firstChild.data") == ["Test", *TARGETS, "no target"]
    cells = page.each(
        "#matrix tbody tr", "[...each.cells].slice(1).map((td) => td.firstChild?.dataset.outcome)"
    )
    names = [name.partition("[")[0] for name in page.rows()]
    expected = {name: [outcome, outcome, None] for name, outcome in OUTCOMES.items()}
    assert dict(zip(names, cells, strict=True)) == expected | {"test_without_target": [None, None, "passed"]}
    assert (len(names), cells[0][0], cells[-1][0]) == (len(OUTCOMES), "mismatch", "skipped")
    assert page.each("#status") == ["✕Finished: 18 failed"]
    groups = page.each(
        "fieldset", "[each.firstChild.textContent, [...each.elements].map((b) => b.dataset.outcome)]"
    )
    assert dict(groups)["For the model's owner"] == ["mismatch", "regression", "unsupported"]
    assert dict(groups)["For the lab"] == ["device", "lab", "incident"]
    assert page.each("#about summary")[-1] == "Faults of the lab: 4 incidents; quarantined: mps3-a"

    (checks,) = (each["checks"] for each in read_report(folder)["results"] if "passed[cors" in each["id"])
    figures = page.each(
        f"#matrix tbody tr:nth-child({names.index('test_passed') + 1}) td:nth-child(3) small span"
    )
    assert figures[:3] == ["2 checks", "0 steps", f"{min(each['sqnr_db'] for each in checks):.1f} dB"]
    assert figures[3].endswith(" cycles (est.)")


def filters(page, folder):
    page.one("#text").send_keys("SILENT mps3")
    assert page.rows() == ["test_lab"]
    page.one("#clear").click()
    page.one("#outcomes [data-outcome=incident]").click()
    assert page.rows() == ["test_lab", "test_retried"]
    page.one("#outcomes [data-outcome=weak]").click()
    Select(page.one("#target")).select_by_visible_text("tosa-int")
    assert page.each(".cell", "each.dataset.outcome") == ["lab", "passed", "weak"]
    page.one("#clear").click()
    Select(page.one("#stage")).select_by_visible_text("quantization")
    assert (page.rows(), page.each("#count")) == (["test_mismatch"], ["2 of 31 results"])


def failure(page, folder):
    page.choose("test_mismatch")
    page.browser.refresh()  # the address keeps the choice
    facts = dict(zip(page.each("dt"), page.each("dd"), strict=True))
    assert (facts["Stage"], facts["Layer that loses most"]) == ("quantization", "x (input)")
    assert page.each("figure", "each.className") == ["layers", "histogram", "map"]
    bundle = Path(unquote(urlsplit(page.one("#detail a").get_property("href")).path))
    assert bundle.is_file()
    assert (folder / shlex.split(page.each(".command")[1])[2]).resolve() == bundle
    assert "It is outside this folder" in facts["Bundle"]
    shown = re.search(r"SQNR ([\d.]+ dB)", page.one(".message").text)[1]
    assert page.each("[data-heading=SQNR]") == [shown]


def plots(page, folder):
    page.choose("test_markup")
    empty, most, few = page.each(".bar", "each.getBBox().height")
    assert (empty, few) == (0, pytest.approx(most / 2))  # log 10 is half of log 100
    assert page.each(".bar title") == ["-1: 0 values", "0: 99 values", "1: 9 values"]
    shades = page.each(".block:not(.key)", "Number(each.getAttribute('fill-opacity'))")
    assert shades == pytest.approx([0, 0.4, 0.6, 1, 0])
    assert page.each(".void") == ["block [1, 1]: not finite"]

    centre = "(({ x, y, width, height }) => [x + width / 2, y + height / 2])(each.getBBox())"
    lowered, device = page.each("circle.lowered", centre), page.each("rect.device", centre)
    # From the top: exact, 40, 30, 12 and minus infinity.
    heights = [y for _, y in (device[0], lowered[0], lowered[1], device[1], lowered[2])]
    assert heights == sorted(set(heights))
    assert [x for x, _ in page.each(".blamed, path.clipped", centre)] == pytest.approx([lowered[1][0]] * 2)


def markup(page, folder):
    page.choose("test_markup")
    for summary in page.browser.find_elements("css selector", "summary"):
        page.browser.execute_script("arguments[0].click()", summary)
    page.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert f"test_markup[{MARKUP}]" in page.rows()
    assert page.each(".message") == [f"Mismatch: {MARKUP}\\udc80"]
    for selector in (
        "h2",
        "dd",
        "svg title",
        "figcaption",
        "#detail > details pre",
        "#detail td",
        "#about td",
    ):
        assert any(MARKUP in text for text in page.each(selector)), selector
    assert Counter(page.each("img, script", "each.tagName")) == {"SCRIPT": 2}
    assert page.browser.title.startswith("hilt report")
    assert page.browser.get_log("browser") == []

    # Should markup ever get in, the policy keeps it from running.
    inject = "document.body.append(Object.assign(document.createElement('script'), {text: 'window.hit = 1'}))"
    assert page.browser.execute_script(f"{inject}; return window.hit") is None
    assert "Content Security Policy" in page.browser.get_log("browser")[0]["message"]


def keyboard(page, folder):
    page.press("/", "test_un", *[Keys.TAB] * 5, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    assert page.each("h2") == ["test_it.py::test_uncompared[corstone-300:model]"]
    page.press(Keys.UP, Keys.LEFT, Keys.SPACE)
    assert page.each("h2") == ["test_it.py::test_unsupported[tosa-int]"]


def colours(page, folder):
    grounds = set()
    for scheme, width in (("dark", 400), ("light", 1440)):
        set_screen(page.browser, width, 900, scheme)
        grounds.update(page.each("body", "getComputedStyle(each).backgroundColor"))
        assert page.each("html", "each.scrollWidth <= innerWidth") == [True]
    assert len(grounds) == 2


def caveats(page, folder):
    report = read_report(folder)
    passed, failed = (by_name(report)[name] for name in ("test_passed", "test_mismatch"))
    checks = [each | {"calibrated_on_inputs": bool(index)} for index, each in enumerate(passed["checks"])]
    attempt = {key: failed[key] for key in ("outcome", "checks", "problems")}
    attempt["problems"] = [failed["problems"][0] | {"bundle": "replay/a #1.zip"}]
    flaky = passed | {"outcome": "flaky", "checks": checks, "reruns": [attempt]}
    ReportFiles(folder / "flaky", encode(report["run"])).update([encode(flaky)], encode(report["run"]))
    page.open(folder / "flaky")
    assert page.each(".cell .verdict") == ["≈Failed, then passed"]
    assert page.each(".cell small span")[-2:] == ["calibrated on its inputs", "2 attempts"]
    assert ["calibrated on the" in row for row in page.each("#detail tbody tr")] == [False, True]
    page.one("#detail summary").click()
    page.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert page.each("#detail a", "[each.href, each.nextSibling]") == [
        [(folder / "flaky/replay/a #1.zip").as_uri(), None]
    ]


def scores_and_layers(page, folder):
    report = read_report(folder)
    (passed,) = (each for each in report["results"] if "passed[cors" in each["id"])
    score = Score(0.715, 0.73, 0.965, 19.31, 2000, (63, 42), "top1")
    layers = [
        Layer("stem", "Conv", True, 400, 50),
        Layer("det", "Det", False),
        Layer(MARKUP, "Add", True, 100, 200),
    ]
    profile = passed["profiles"][0] | {"layers": list(map(vars, layers))}
    result = passed | {"checks": [passed["checks"][0] | {"score": vars(score)}], "profiles": [profile]}
    ReportFiles(folder / "scored", encode(report["run"])).update([encode(result)], encode(report["run"]))
    page.open(folder / "scored")
    assert page.each(".cell small span")[0] == "top1 71.5%"
    assert page.each("#detail td")[1:7] == ["71.5%", "73%", "96.5%", "19.3 dB", "2,000", "63, 42"]
    assert page.each(".cost", "each.getBBox().height") == [90, 22.5, 22.5, 90]
    assert page.each(".peak") == ["stem (Conv): 400 cycles", f"{MARKUP} (Add): 200 bytes"]
    assert page.each(".host") == ["det (Det): on the host"] * 2
    page.one("#detail summary").click()
    page.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert page.each("#detail details td")[:8] == [
        "stem",
        "Conv",
        "400",
        "80%",
        "50",
        "det",
        "Det",
        "on the host",
    ]


def long_and_unfinished(page, folder):
    report = read_report(folder)
    run = encode(report["run"] | {"finished": False, "exit_status": None, "collected": 6000})
    files, passed = ReportFiles(folder / "long", run), by_name(report)["test_passed"]
    for index in range(5000):
        files.settle(encode(passed | {"id": f"t::case{index}", "test": f"t::case{index}"}))
    files.update([], run)
    page.open(folder / "long")
    assert page.each("#status") == ["…Unfinished"]
    assert page.one(".notice").text.endswith("5,000 of 6,000 tests ended.")
    assert page.rows() == [f"case{index}" for index in range(100)]
    page.browser.execute_script("arguments[0].click()", page.one("#more"))
    assert page.rows()[:200] == [f"case{index}" for index in range(200)]
    page.one("#text").send_keys("case4999")
    assert page.rows() == ["case4999"]

    whole = (folder / "long/index.html").read_bytes()
    (folder / "long/index.html").write_bytes(whole[: whole.index(b"t::case70")])
    page.open(folder / "long")
    assert (page.each("#status"), page.each("#count")) == (["…Unfinished"], ["70 of 70 results"])
