"""A platform that another package adds: the example, really installed, and packages that are broken."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import onnx
import pytest

from support.checkout import ROOT
from support.report_suite import read_report
from support.small_models import conv

EXAMPLE = ROOT / "examples/hilt-acme"
HILT = "import sys; from hilt.harness.cli import main; sys.exit(main())"
PRELUDE = """
import pytest
from support.small_models import conv, sample
"""


def run(*command, path, cwd=".", status=0):
    """With the packages in the folder `path` installed. Gives all that it prints."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [path, ROOT / "tests"]))
    program = {"hilt": ["-c", HILT], "pytest": ["-m", "pytest", "-p", "no:cacheprovider"]}
    words = [sys.executable, "-P", *program.get(command[0], command[:1]), *command[1:]]
    done = subprocess.run(
        words, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1200
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acme")
    source = shutil.copytree(EXAMPLE, folder / "source")  # a build litters its folder
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run("-m", "pip", "install", *offline, "--target", folder / "site", source, path=folder)
    return folder / "site"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pytest.ini").touch()
    onnx.save(conv(), "conv.onnx")
    return tmp_path


@pytest.fixture
def acme(installed, project):
    return lambda *command, **options: run(*command, path=installed, **options)


@pytest.fixture
def slots(project):
    """A lab of two cards. Leases hold across the machine, so their slots are this process's own."""
    slots = {"left": 2 * os.getpid(), "right": 2 * os.getpid() + 1}
    tables = [
        f'[devices.{name}]\nplatform = "acme"\nengine = "card"\nslot = {n}' for name, n in slots.items()
    ]
    Path("lab.toml").write_text("\n".join(tables))
    return slots


def write(tests):
    Path("test_it.py").write_text(PRELUDE + tests)


def test_contributing_shows_the_example_as_it_is():
    blocks = re.findall(
        r"^```\w+\n(.*?)^```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert [
        name for name in ("pyproject.toml", "hilt_acme.py") if (EXAMPLE / name).read_text() not in blocks
    ] == []
    imports = ast.walk(ast.parse((EXAMPLE / "hilt_acme.py").read_text()))
    modules = {node.module for node in imports if isinstance(node, ast.ImportFrom)}
    assert modules == {"collections.abc", "hilt.targets"}


def test_regression_suite_passes_on_it(acme, project):
    options = ["--target=acme", f"--hilt-report={project / 'r'}", f"--hilt-out={project}"]
    acme("pytest", "tests/regression", *options, f"--basetemp={project / 'temp'}", cwd=ROOT)
    results = read_report(project / "r")["results"]
    checks = [check for each in results for check in each["checks"] if check["outcome"] == "passed"]
    assert len(checks) > 50
    assert {(each["engine"], each["max_steps"]) for each in checks} == {("acme:card", 0)}
    assert {each["reason"] for each in results if "test_int8_" in each["id"]} == {
        "applies to corstone, not to acme:card"
    }


def test_operators_that_it_lacks_are_rewritten(acme):
    write("""
import numpy as np
from onnx import helper
from hilt.passes.frontends.tosa.file import TosaFile
from support.small_models import make_model

def test_it(hilt):
    best = helper.make_node("ArgMax", ["x"], ["i"], axis=1)
    row = helper.make_node("Gather", ["table", "i"], ["y"])
    model = make_model([best, row], {"x": (4, 5)}, {"y": (4, 1, 3)}, table=sample(1, (5, 3)))
    net = hilt.deploy(model, x := np.eye(4, 5, dtype=np.float32))
    net.check(x)
    found = {each.op for each in TosaFile(net.program.segments[0].data).operators} & {"ARGMAX", "GATHER"}
    assert found == ({"ARGMAX", "GATHER"} if hilt.engine == "tosa-int" else set())
""")
    assert "2 passed" in acme("pytest", "--target=acme,tosa-int")


def test_suite_that_does_not_use_hilt_does_not_load_it(acme):
    Path("test_it.py").write_text(
        "import sys\ndef test_it(): assert not {'hilt_acme', 'numpy'} & set(sys.modules)"
    )
    assert "1 passed" in acme("pytest")


def test_pool_gives_each_check_the_card_that_is_free(acme, slots):
    write(f"""
import subprocess, sys
from hilt.targets.lab.discovery import find_lab
from hilt.targets.lab.pool.waiting import first_free
SLOTS = {slots}

@pytest.mark.parametrize(("held", "free"), [("left", "right"), ("right", "left")])
def test_it(hilt, held, free):
    with first_free([(held, find_lab("lab.toml").devices[held])], "a soak"):
        assert hilt.check(conv(), sample()).device == f"{{free}}: slot {{SLOTS[free]}}"
        if held == "left":
            subprocess.run([sys.executable, "-c", {HILT!r}, "devices"], check=True)
""")
    output = acme("pytest", "--target=acme", "-s")
    assert "2 passed" in output
    assert re.search(
        r"left .*\n  holder: .*a soak.*\n.*held\nright \(acme:card\)\n  holder: none\n  health: ok",
        output,
    )


def test_commands_know_it_and_its_keys(acme, slots):
    assert f"ran on: slot {slots['right']}\n" in acme("hilt", "check", "conv.onnx", "--target=right")
    output = acme("hilt", "doctor", "--target=acme")
    assert re.search(r"acme:card \(left: .*; right: .*\)\n    ok: .*TOSA reference model", output)
    assert re.search(r"Platforms: .*, acme\b", output)
    Path("lab.toml").write_text('[devices.a]\nplatform = "acme"\nengine = "card"\nslott = 1')
    assert re.search(r"devices\.a\.slott: .*'slot'", acme("hilt", "devices", status=2))


def test_markers_and_a_baseline(acme):
    write("""
@pytest.mark.hilt_platforms("acme:card")
def test_only(hilt): hilt.check(conv(), sample())

@pytest.mark.hilt_xfail("acme", stage="unsupported", reason="no Det")
def test_known(hilt):
    from support.small_models import determinant
    if hilt.engine != "tosa-int": hilt.check(determinant(), sample(shape=(2, 3, 3)))
""")
    options = ["--target=acme,tosa-int", "--hilt-baseline=b.toml"]
    assert "2 passed, 1 skipped, 1 xfailed" in acme("pytest", *options, "--hilt-update-baseline")
    text = Path("b.toml").read_text()
    (figures,) = tomllib.loads(text)["acme:card"]["test_it.py::test_only"]
    Path("b.toml").write_text(text.replace(f"= {figures['flash_bytes']}", "= 100"))
    assert re.search("baseline on acme:card\n.* flash_bytes was 100,", acme("pytest", *options, status=1))


def test_wrong_card_is_a_mismatch_that_replays(acme, slots, project):
    write("""
import hilt_acme

def test_it(hilt, monkeypatch):
    right = hilt_acme.run_tosa
    monkeypatch.setattr(hilt_acme, "run_tosa", lambda *args: [each ^ 8 for each in right(*args)])
    hilt.check(conv(), sample())
""")
    output = acme("pytest", "--target=right", status=1)
    assert "on acme:card differs from the TOSA reference model" in output
    assert "stem (Conv)" in output
    command = shlex.split(re.search("replay: (.*)", output)[1])
    assert "recorded: mismatch; now: passed" in acme(*command)
    Path("lab.toml").unlink()
    assert "such as --target tosa-int" in run(*command, path=project, status=2)


GOOD = (EXAMPLE / "hilt_acme.py").read_text().replace("hilt_acme:", "MODULE:")
UNINSTALL = "correct or uninstall that package"
BROKEN = {
    "entry point": (["import acme_sdk"], rf"'acme' of p0 .*No module named 'acme_sdk'.*{UNINSTALL}"),
    "exit": (["raise SystemExit('no licence')"], rf"'acme' of p0 .*no licence.*{UNINSTALL}"),
    "object": (["PLATFORM = 'acme'"], rf"'acme' of p0 .*must be a hilt.targets.Platform.*{UNINSTALL}"),
    "default": ([GOOD.replace('"acme", engines', '"acme", defaults=("sim",), engines')], r"no engine 'sim'"),
    "duplicate": ([GOOD, GOOD], r"p[01] and p[01] both add a platform named 'acme'; uninstall one"),
    "engine": (
        [GOOD.replace("MODULE:", "absent:")],
        r"engine of acme:card, absent:Card, .*install its package",
    ),
    "library": ([GOOD.replace("MODULE:", "sdk:")], r"engine of acme:card, .*libacme.so.*install its package"),
    "class": ([GOOD.replace("Card(Engine)", "Card")], r"engine of acme:card, .*no hilt.targets.Engine"),
}


def add_packages(sources):
    """As pip leaves them."""
    (site := Path("site").absolute()).mkdir()
    (site / "sdk.py").write_text("raise OSError('libacme.so is missing')")
    for name, source in ((f"p{number}", source) for number, source in enumerate(sources)):
        (site / f"{name}.py").write_text(source.replace("MODULE", name))
        (info := site / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[hilt.platforms]\nacme = {name}:PLATFORM\n")
    return site


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_package_stops_only_what_asks_for_it(slots, fault):
    sources, cure = BROKEN[fault]
    site = add_packages(sources)
    write("""
def test_it(hilt): hilt.check(conv(), sample())

@pytest.mark.hilt_platforms("acme", "left")
def test_there(hilt): pass
""")
    workers = ["-n1"] if fault == "entry point" else []
    assert "1 passed, 1 skipped" in run("pytest", "--target=tosa-fp", *workers, path=site)
    assert re.search(cure, run("hilt", "check", "conv.onnx", "--target=left", path=site, status=2))
    assert re.search(rf"left\b.*\n.*FAILED: .*{cure}", run("hilt", "devices", path=site, status=4))
    assert re.search(cure, run("hilt", "check", "conv.onnx", "--target=acme", path=site, status=2))
    Path("lab.toml").unlink()
    assert re.search(cure, run("hilt", "check", "conv.onnx", "--target=acme", path=site, status=2))


def test_broken_platform_in_another_plugins_target_option_is_not_passed_over(project):
    site = add_packages(["import acme_sdk"])
    write("def test_it(hilt): pass")
    Path("conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--target')")
    assert UNINSTALL in run("pytest", "--target=acme", path=site, status=2)


def test_package_cannot_take_a_name_of_hilts_own(project):
    site = add_packages([GOOD.replace('Platform("acme"', 'Platform("tosa-int"')])
    output = run("hilt", "doctor", "--target=tosa-int", path=site, status=4)
    assert "tosa-int (the TOSA reference model, integer profile)\n    ok: " in output
    assert re.search(rf"FAILED: .* of p0 .*'tosa-int'.*{UNINSTALL}", output)


def test_lab_keys_that_cannot_be_imported_stop_only_their_devices(slots):
    site = add_packages([GOOD.replace("lab_keys = CardEntry", "lab_keys = 'sdk:CardEntry'")])
    run("hilt", "check", "conv.onnx", path=site)
    output = run("hilt", "check", "conv.onnx", "--target=acme", path=site, status=2)
    assert "sdk:CardEntry cannot be imported (libacme.so is missing); install" in output


def test_key_without_a_default_asks_for_a_lab_file(project):
    site = add_packages([GOOD.replace("slot: int = 0", "slot: int")])
    output = run("hilt", "check", "conv.onnx", "--target=acme", path=site, status=2)
    assert "acme:card needs a device of the lab file, with slot" in output
