"""Imports run one way: harness -> targets -> passes."""

import ast
from importlib.util import resolve_name

import pytest

from support.checkout import PACKAGES, ROOT

PYTEST = {"pytest", "_pytest", "pluggy", "xdist"}
FORBIDDEN = {
    "fixtures": {"hilt.harness", "hilt.passes", "hilt.targets", "torch", *PYTEST},
    "passes": {"hilt.fixtures", "hilt.harness", "hilt.targets", *PYTEST},
    "targets": {"hilt.fixtures", "hilt.harness", *PYTEST},
    "harness": set(),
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


def forbidden_imports(source, package):
    prefixes = tuple(f"{name}." for name in FORBIDDEN[package.split(".")[1]] | NOT_INSTALLED)
    return [name for name in imported_names(source, package) if f"{name}.".startswith(prefixes)]


@pytest.mark.parametrize("folder", PACKAGES)
def test_folder_imports_only_what_it_may(folder):
    files = sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))
    found = [
        f"{path} imports {name}"
        for path in files
        for name in forbidden_imports((ROOT / path).read_bytes(), ".".join(["hilt", *path.parent.parts]))
    ]
    assert files
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "import pytest",
        "import hilt.targets.engine as engine",
        "from hilt import harness",
        "from ...targets import engine",
        "from passes.errors import HiltError",
        "def late():\n    from hilt.harness import connect",
    ],
)
def test_every_spelling_of_a_wrong_import_is_seen(source):
    assert len(forbidden_imports(source, "hilt.passes.frontends")) == 1
