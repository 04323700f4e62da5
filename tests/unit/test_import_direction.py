"""Imports run one way, plugin -> harness -> targets -> passes, and no file depends on itself."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from support.checkout import PACKAGES, ROOT

PYTEST = {"pytest", "_pytest", "pluggy", "xdist"}
# The plugin, with the two files that turn pytest's reports into hilt's.
PLUGIN = {"hilt.harness.plugin", "hilt.harness.report.recorder", "hilt.harness.report.results"}
FORBIDDEN = {
    "hilt.fixtures": {"hilt.harness", "hilt.passes", "hilt.targets", "torch", *PYTEST},
    "hilt.passes": {"hilt.fixtures", "hilt.harness", "hilt.targets", *PYTEST},
    "hilt.targets": {"hilt.fixtures", "hilt.harness", *PYTEST},
    "hilt.harness": {*PLUGIN, *PYTEST},
}
ALLOWED = {module: {*PLUGIN, *PYTEST} for module in PLUGIN}
# These resolve in a checkout, and nowhere once the package is installed.
NOT_INSTALLED = {*PACKAGES, "support", "stand_ins", "tests"}


def imported_names(source, package):
    """The absolute name of everything that the source imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def forbidden_imports(source, module):
    forbidden, allowed = (
        {name for owner, names in table.items() if is_within(module, [owner]) for name in names}
        for table in (FORBIDDEN, ALLOWED)
    )
    return [
        name
        for name in imported_names(source, module.rpartition(".")[0])
        if is_within(name, forbidden | NOT_INSTALLED) and not is_within(name, allowed)
    ]


def sources(*folders):
    """By dotted name, which ends in `__init__` for a package."""
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {
        ".".join(["hilt", *path.relative_to(ROOT).with_suffix("").parts]): path.read_text() for path in paths
    }


def cycle_in(files):
    def file_of(name):
        places = (f"{each}{end}" for each in (name, name.rpartition(".")[0]) for end in ("", ".__init__"))
        return next((place for place in places if place in files), None)

    graph = {
        module: set(filter(None, map(file_of, imported_names(source, module.rpartition(".")[0]))))
        for module, source in files.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("folder", PACKAGES)
def test_folder_imports_only_what_it_may(folder):
    files = sources(folder)
    assert files
    assert [f"{each} imports {name}" for each in files for name in forbidden_imports(files[each], each)] == []


def test_there_is_no_cycle():
    assert cycle_in(sources(*PACKAGES)) is None


@pytest.mark.parametrize(
    "back",
    [
        "from . import a",
        "from hilt.x.a import name",
        "def late():\n    import hilt.x.a",
        "if TYPE_CHECKING:\n    from . import Exported",
    ],
)
def test_every_spelling_of_a_cycle_is_seen(back):
    files = {"hilt.x.__init__": "from .a import Exported", "hilt.x.a": "from .b import name", "hilt.x.b": ""}
    assert cycle_in(files) is None
    assert "hilt.x.b" in cycle_in(files | {"hilt.x.b": back})


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("passes.frontends.load", "import pytest"),
        ("passes.frontends.load", "import hilt.targets.engine as engine"),
        ("passes.frontends.load", "from hilt import harness"),
        ("passes.frontends.load", "from ...targets import engine"),
        ("passes.frontends.load", "from passes.errors import HiltError"),
        ("passes.frontends.load", "def late():\n    from hilt.harness import connect"),
        ("targets.lab.pool.health", "import hilt.harness, hilt.passes.pipeline"),
        ("harness.target", "from _pytest import outcomes"),
        ("harness.__init__", "from .plugin import fixture"),
    ],
)
def test_every_spelling_of_a_wrong_import_is_seen(module, source):
    assert len(forbidden_imports(source, f"hilt.{module}")) == 1


def test_the_passes_know_no_compiler():
    files = sources("passes/transforms", "passes/emit")
    assert [name for name, source in files.items() if "vela" in source.lower()] == []
