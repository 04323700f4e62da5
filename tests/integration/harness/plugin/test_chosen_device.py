"""pytest runs on the device that was named, with the lab file that the `hilt` command reads."""

from dataclasses import replace
from pathlib import Path

import pytest

from hilt.harness import ConfigError, cli
from hilt.harness.errors import failure_of, mismatch
from hilt.harness.replay.save import save_for_replay
from hilt.targets.lab.discovery import find_lab
from hilt.targets.registry import resolve
from support.bundles import TOO_STRICT, mismatch_of
from support.scripted_checks import scripted_runner
from support.small_models import conv, sample

RIVAL = "def pytest_addoption(parser): parser.addoption('-T', '--target', default='gpu:vulkan')"


def write_lab(folder, device="mps3-a"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "lab.toml").write_text(f'[devices.{device}]\nplatform = "corstone-300"\nengine = "model"')


@pytest.fixture
def run(pytester, monkeypatch):
    """In a project with the tests in hw/."""
    pytester.makeini("[pytest]")
    pytester.makepyfile(
        **{"hw/test_it": "from support.scripted_checks import check\ndef test_it(hilt): check(hilt)"}
    )
    return scripted_runner(pytester, monkeypatch)


@pytest.mark.parametrize(("lab", "cwd"), [(".", "."), ("hw", "hw"), (".", "hw"), ("hw", "hw/deep")])
def test_pytest_and_the_command_read_one_file(pytester, run, monkeypatch, capsys, lab, cwd):
    write_lab(lab)
    Path(cwd).mkdir(exist_ok=True)
    monkeypatch.chdir(cwd)
    result = run("--target=corstone-300", pytester.path / "hw")
    result.stdout.fnmatch_lines(
        ["hilt: *(mps3-a: *", f"hilt: the lab file is {pytester.path / lab / 'lab.toml'}"]
    )
    assert cli.main(["check", "absent.onnx", "--target=mps3"]) == 2
    assert "did you mean 'mps3-a'" in capsys.readouterr().err


@pytest.fixture(scope="module")
def error():
    return mismatch_of("tosa-int", conv(), sample(), tolerance=TOO_STRICT)


def test_two_files_stop_both_until_one_is_named(run, monkeypatch, capsys, error):
    write_lab(".")
    write_lab("hw", "desk")
    monkeypatch.chdir("hw")
    result = run("--target=corstone-300")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*several lab files: */hw/lab.toml, */lab.toml; name one*"])
    assert (cli.main(["devices"]), "several lab files" in capsys.readouterr().err) == (2, True)
    run("--target=desk", "--hilt-lab=lab.toml").assert_outcomes(passed=1)

    error = mismatch("wrong", replace(failure_of(error), target=resolve("tosa-int", find_lab("lab.toml"))))
    save_for_replay(error, Path.cwd(), test="t", name="t", cwd=Path.cwd())
    assert str(error).endswith("hilt replay t.zip --lab lab.toml")

    Path("lab.toml").unlink()
    Path("lab.toml").symlink_to("../lab.toml")
    run("--target=mps3-a").assert_outcomes(passed=1)


def test_file_that_is_not_read_is_named(run):
    write_lab("hw")
    notice = "*/hw/lab.toml is not read; *--hilt-lab"
    run("-q", "--target=corstone-300:model").stdout.fnmatch_lines([notice])
    run("-q").stdout.no_fnmatch_line(notice)
    write_lab(".")
    result = run("-q", "--target=mps3-a", "-o", "hilt_lab=hw/lab.toml")
    result.stdout.fnmatch_lines(["*/lab.toml is not read; *"])
    result.stdout.no_fnmatch_line(notice)


def test_search_stays_in_the_project(tmp_path):
    write_lab(tmp_path)
    (deep := tmp_path / "app/src").mkdir(parents=True)
    assert find_lab(None, deep) is None
    (tmp_path / "pyproject.toml").touch()
    assert find_lab(None, deep).path == tmp_path / "lab.toml"
    tmp_path.chmod(0o1777)
    assert find_lab(None, deep) is None
    tmp_path.chmod(0o700)
    (tmp_path / "app/.git").mkdir()
    assert find_lab(None, deep) is None
    (deep / "lab.toml").symlink_to("unmounted/lab.toml")
    with pytest.raises(ConfigError, match="cannot read the lab file"):
        find_lab(None, deep)


@pytest.mark.parametrize(
    ("args", "ids"),
    [
        ([], ["tosa-int"]),
        (["--target=esp32"], ["tosa-int"]),
        (["--target=MPS3-a"], ["mps3-a"]),
        (["--target=gpu:onnxruntime"], ["gpu:onnxruntime"]),
        (["--target=esp32, mps3-a", "--target=tosa-fp"], ["mps3-a", "tosa-fp"]),
        (["-T", "mps3-a", "-o", "hilt_target=tosa-fp"], ["mps3-a"]),
        (["@arguments"], ["mps3-a"]),
        (["--target=mps3-b"], []),
        (["--target=gpu:cdua"], []),
    ],
)
def test_name_in_another_plugins_target_runs_or_stops(pytester, run, args, ids):
    write_lab(".")
    pytester.makeconftest(RIVAL)
    Path("arguments").write_text("--target=mps3-a")
    items, _ = pytester.inline_genitems(*args)
    assert [item.name for item in items] == [f"test_it[{each}]" for each in ids]


def test_rivals_name_stops_no_suite_without_hilt(pytester, run):
    pytester.makeconftest(RIVAL)
    pytester.makepyfile(**{"hw/test_it": "def test_it(): pass"})
    run("--target=gpu:a100").assert_outcomes(passed=1)


def test_workers_get_the_lab_of_the_current_folder_and_the_rivals_device(pytester, run, monkeypatch):
    write_lab("hw")
    pytester.makeconftest(RIVAL)
    pytester.makepyfile(**{"hw/test_it": "def test_it(_hilt_target): assert _hilt_target.device == 'mps3-a'"})
    monkeypatch.chdir("hw")
    pytester.runpytest_subprocess("-n1", "--target=mps3-a", timeout=120).assert_outcomes(passed=1)
