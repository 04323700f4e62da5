"""The package as users get it: built, and installed away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from hilt.fixtures import zoo
from support.bundles import TOO_STRICT, mismatch_of
from support.checkout import PACKAGES, ROOT

EXTRAS = ("torch", "functorch", "onnxscript", "tflite_micro", "ai_edge_litert", "ziglang")
EXAMPLE_FILES = {"examples/hilt-acme/pyproject.toml", "examples/hilt-acme/hilt_acme.py"}

USERS_TEST = """\
import numpy as np
def test_model(hilt):
    hilt.check("model.onnx", np.random.default_rng(0).normal(size={shape}).astype(np.float32))
"""

USERS_CONFTEST = """\
import sys

def pytest_terminal_summary(terminalreporter):
    for name, module in sorted(sys.modules.items()):
        if name.startswith("hilt."):
            terminalreporter.write_line(f"loaded {module.__file__}")
"""


def run(*command, cwd, status=0):
    # GIT_DIR and the like would point git at the real checkout.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PYTEST_", "PYTHONPATH"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the work tree, as a build litters the folder that it runs in."""
    copy = tmp_path_factory.mktemp("source")
    for folder in (*PACKAGES, "examples"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "MANIFEST.in", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="module")
def package_files(source):
    files = (path for folder in PACKAGES for path in (source / folder).rglob("*") if path.is_file())
    return {path.relative_to(source).as_posix() for path in files}


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    pytest.importorskip("build", reason="needs the dev extra")
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-P", "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture
def git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Snapshot"]):
        run("git", *settings, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def test_sdist_holds_every_file_of_the_package(dist, package_files):
    (path,) = dist.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        assert package_files | EXAMPLE_FILES <= {name.partition("/")[2] for name in archive.getnames()}


def test_wheel_holds_every_file_under_hilt_and_nothing_else(wheel, package_files):
    with zipfile.ZipFile(wheel) as archive:
        installed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert installed == {f"hilt/{name}" for name in package_files}


def site_packages_of(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": environment}))


def install(origin, folder):
    environment, lent = folder / "user's venv", folder / "lent"
    venv.create(environment, symlinks=True)
    # This lends the dependencies and pip, but no extra. Python does not read the .pth files of a folder that
    # is added in this way, so the editable install of the checkout is out of reach, in worker processes too.
    lent.mkdir()
    entries = {path.name: path for each in site.getsitepackages() for path in Path(each).glob("*")}
    for name, path in entries.items():
        if not name.startswith(EXTRAS):
            (lent / name).symlink_to(path)
    (site_packages_of(environment) / "dependencies.pth").write_text(str(lent))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
    run(environment / "bin/python", "-m", "pip", "install", *offline, origin, cwd=folder)
    return environment


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def from_git(git_url, tmp_path):
    return install(git_url, tmp_path)


def test_bundles_replay_to_the_same_verdict_without_the_extras(from_wheel, tmp_path):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    from support.tflite_files import Graph

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Conv2d(4, 5, 2)).eval()
    error = mismatch_of("corstone-300:model", network, torch.randn(1, 3, 7, 9), tolerance=TOO_STRICT)
    error.save_bundle(tmp_path / "torch.zip")

    g, shape = Graph(), (1, 2, 3, 4)
    x = g.op("QUANTIZE", g.input(shape, "uint8", 0.25, 125), out=g.tensor(shape, "int8", 0.25, -3))
    doubled = g.op("ADD", x, x, out=g.tensor(shape, "int8", 0.5, 1), options="Add")
    model = g.returns(g.op("DEQUANTIZE", doubled, out=g.tensor(shape))).save(tmp_path)
    image = np.arange(100, 124, dtype=np.uint8).reshape(shape)
    error = mismatch_of("corstone-300:model", model, image, expected=np.ones(shape, np.float32))
    error.save_bundle(tmp_path / "tflite.zip")

    for name in ("torch.zip", "tflite.zip"):
        output = run(from_wheel / "bin/hilt", "replay", name, cwd=tmp_path, status=1)
        before, _, after = output.partition(
            "recorded: mismatch; now: mismatch\n  outputs: the same as recorded\n"
        )
        assert "not installed here: torch" in before
        assert "ai-edge-litert" in before.partition("not installed here")[2]
        assert "\n".join(after.splitlines()[:2]) in before
        assert after.endswith("verdict: mismatch\n")


@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_three_line_test_passes_on_the_installed_package(origin, request, tmp_path):
    environment = request.getfixturevalue(origin)
    python, site_packages = environment / "bin/python", site_packages_of(environment)
    project = tmp_path / "user's project"
    project.mkdir()
    case = zoo.build("conv_relu")
    onnx.save(case.model, project / "model.onnx")
    (project / "test_model.py").write_text(USERS_TEST.format(shape=case.inputs[0].shape))
    (project / "conftest.py").write_text(USERS_CONFTEST)
    output = run(python, "-m", "pytest", "--target=corstone-300:model", cwd=project)

    assert "1 passed" in output
    assert "corstone-300:model (" in output
    loaded = [line.removeprefix("loaded ") for line in output.splitlines() if line.startswith("loaded ")]
    assert loaded
    assert [path for path in loaded if not Path(path).is_relative_to(site_packages)] == []
    assert "check" in run(environment / "bin/hilt", "--help", cwd=project)
