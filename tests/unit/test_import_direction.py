"""Imports run one way: plugin -> harness -> targets -> passes. docs/architecture.md has the exceptions."""

import ast
from importlib.util import resolve_name

import pytest

from support.checkout import PACKAGES, ROOT

PYTEST = {"pytest", "_pytest", "pluggy", "xdist"}
# The plugin, with the two files that turn pytest's reports into hilt's.
PLUGIN = {"hilt.harness.plugin", "hilt.harness.report.recorder", "hilt.harness.report.results"}
FORBIDDEN = {
    "hilt.fixtures": {"hilt.harness", "hilt.passes", "hilt.targets", "torch", *PYTEST},
    "hilt.passes": {"hilt.fixtures", "hilt.harness", "hilt.targets", *PYTEST},
    "hilt.targets": {"hilt.fixtures", "hilt.harness", "hilt.passes", *PYTEST},
    "hilt.harness": {*PLUGIN, *PYTEST},
}
ALLOWED = {
    "hilt.targets": {"hilt.passes.base.capabilities", "hilt.passes.base.errors", "hilt.passes.base.program"},
    "hilt.targets.platforms.gpu.cuda_program": {"hilt.passes"},
    "hilt.targets.platforms.gpu.onnx_program": {"hilt.passes"},
    "hilt.targets.lab.pool.health": {"hilt.passes"},
    **{module: {*PLUGIN, *PYTEST} for module in PLUGIN},
}
# These resolve in a checkout, and nowhere once the package is installed.
NOT_INSTALLED = {*PACKAGES, "support", "tests"}


def imported_names(source, package):
    """The absolute name of everything that the source imports, inside functions too."""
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


@pytest.mark.parametrize("folder", PACKAGES)
def test_folder_imports_only_what_it_may(folder):
    files = sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))
    found = [
        f"{path} imports {name}"
        for path in files
        for name in forbidden_imports(
            (ROOT / path).read_bytes(), ".".join(["hilt", *path.with_suffix("").parts])
        )
    ]
    assert files
    assert found == []


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("passes.frontends.load", "import pytest"),
        ("passes.frontends.load", "import hilt.targets.engine as engine"),
        ("passes.frontends.load", "from hilt import harness"),
        ("passes.frontends.load", "from ...targets import engine"),
        ("passes.frontends.load", "from passes.errors import HiltError"),
        ("passes.frontends.load", "def late():\n    from hilt.harness import connect"),
        ("targets.engine", "from hilt.passes import pipeline, program"),
        ("targets.pool.health", "import hilt.harness, hilt.passes.pipeline"),
        ("harness.target", "from _pytest import outcomes"),
        ("harness.__init__", "from .plugin import fixture"),
    ],
)
def test_every_spelling_of_a_wrong_import_is_seen(module, source):
    assert len(forbidden_imports(source, f"hilt.{module}")) == 1
