"""The docs' links and paths resolve, and they name every page, option and command."""

import re

import pytest

from hilt.harness.cli import main
from support.checkout import PACKAGES, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def undocumented(names):
    text = "\n".join(page.read_text() for page in PAGES)
    assert names
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", text)]


def help_text(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_resolve(page):
    paths = re.findall(rf"`((?:{'|'.join(PACKAGES)}|ci|tests)/[\w./-]*)[` ]", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [
        f"{file}#{anchor}" for file, anchor in links(page) if anchor and anchor not in anchors(file)
    ] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_every_pytest_option_is_documented(pytestconfig):
    keys = [key for key in vars(pytestconfig.option) if key.startswith("hilt_")]
    assert undocumented([*keys, *(f"--{key.replace('_', '-')}" for key in keys)]) == []


def test_every_command_and_its_options_are_documented(capsys):
    commands = re.findall(r"^    (\w+)", help_text(capsys), re.MULTILINE)
    assert undocumented([f"hilt {command}" for command in commands]) == []
    for command in commands:
        assert undocumented(set(re.findall(r"--[\w-]+", help_text(capsys, command))) - {"--help"}) == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page.name != "CHANGELOG.md") <= 27_000
