"""Names and logs reach the terminal as text, and hilt does without pytest's optional plugins."""

import io
import random
import unicodedata
from contextlib import redirect_stderr
from pathlib import Path

import onnx
import pytest
from tqdm import tqdm

from hilt.harness import cli
from hilt.harness.cli.terminal import printable_output
from hilt.harness.text import printable
from hilt.passes.base.errors import HiltError, Refusal, UnsupportedModel
from hilt.targets.platforms.tosa.engine import ReferenceEngine
from support.report_suite import outcomes, read_report
from support.scripted_checks import scripted_runner
from support.small_models import conv

NAME = "a\x1b[2J\x9b\r\x07\u202e"
SHOWN = r"a\x1b[2J\x9b\r\x07\u202e"

SUITE = f"""
import logging, warnings, pytest
from hilt.harness import DeviceError, WeakCheckWarning
from hilt.harness.plugin.targets import ROSTER
from hilt.targets.lab.pool.roster import Incident
from support.scripted_checks import check
NAME = {NAME!a}

def test_device(hilt, request):
    check(hilt, device="summary " + NAME)
    request.config.stash[ROSTER].report(Incident("retried", "a", "incident " + NAME))
    logging.getLogger("onnx_ir.serde").warning("library %s", NAME)
    raise DeviceError("message " + NAME)

def test_warns(hilt):
    warnings.warn("weak " + NAME, WeakCheckWarning)
    warnings.warn("other " + NAME)

def test_cause():
    try:
        raise ValueError("cause " + NAME)
    except ValueError as error:
        raise ExceptionGroup("", [DeviceError("")]) from error

@pytest.mark.hilt_xfail(stage="device", reason="reason " + NAME)
def test_known(hilt): check(hilt, stage="device")
"""


def controls(text):
    return {each for each in text if unicodedata.category(each).startswith("C")} - {"\n", "\t"}


def hostile_model(path):
    model = conv()
    model.graph.node[0].output[0] = model.graph.output[0].name = NAME
    onnx.save(model, path)


def test_any_text_becomes_printable_once():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(chr(rng.randrange(rng.choice([0xA0, 0x2100, 0x110000]))) for _ in range(20))
        shown = printable(text)
        assert (controls(shown), printable(shown), str(HiltError(text))) == (set(), shown, shown)
    assert printable("größe\u3000模型\t\\n\r\n") == "größe\u3000模型\t\\n\n"
    assert SHOWN in str(UnsupportedModel("t", [Refusal("Det", NAME, "no")]))


def test_all_that_hilt_makes_pytest_print(pytester, monkeypatch):
    run = scripted_runner(pytester, monkeypatch)
    monkeypatch.setattr(ReferenceEngine, "take_log", lambda self: f"log {NAME}")
    pytester.makepyfile(test_it=SUITE)
    files = [f"--hilt-report=report {NAME}", f"--hilt-baseline=baseline {NAME}", "--hilt-update-baseline"]
    output = run("-rA", "-Wdefault", "--log-cli-level=WARNING", *files).stdout.str()
    assert controls(output) == set()
    for source in "summary incident library message weak other cause reason log report baseline".split():  # noqa: SIM905
        assert f"{source} {SHOWN}" in output
    assert SHOWN in run(f"--hilt-report=test_it.py/{NAME}").stderr.str()


def test_case_file(pytester):
    (folder := pytester.path / "bell\x07").mkdir()
    hostile_model(folder / "m.onnx")
    (folder / "m.hilt.toml").write_text('model = "m.onnx"\ntolerance.min_sqnr_db = 90')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        output = pytester.runpytest_subprocess("-qs", "--hilt-report=r", timeout=120).stdout.str()
    assert controls(output) == set()
    assert r"bell\x07/m.onnx: random inputs" in output
    assert f"Mismatch: output '{SHOWN}'" in output


@pytest.mark.parametrize("verb", ["check", "lower"])
def test_command(tmp_path, monkeypatch, capsys, verb):
    monkeypatch.chdir(tmp_path)
    hostile_model(f"{NAME}.onnx")
    assert cli.main([verb, f"{NAME}.onnx"]) == 0
    with pytest.raises(SystemExit):
        cli.main([verb, "m.onnx", f"{NAME}.onnx"])
    out, err = capsys.readouterr()
    assert (controls(out + err), SHOWN in out, SHOWN in err) == (set(), True, True)


def test_progress_bars_still_move():
    with (
        redirect_stderr(stream := io.StringIO()),
        printable_output(),
        tqdm(desc=NAME, bar_format="{desc}"),
        tqdm(desc="inner", bar_format="{desc}"),
    ):
        pass
    assert stream.getvalue().startswith(f"\r{SHOWN}\n\rinner\x1b[A")


@pytest.mark.parametrize(
    "plugin", ["terminal", "junitxml", "logging", "capture", "warnings", "skipping", "subtests", "reports"]
)
def test_without_a_plugin_of_pytests_own(pytester, monkeypatch, plugin):
    """Each run is also without cacheprovider."""
    run = scripted_runner(pytester, monkeypatch)
    pytester.makepyfile(
        test_it="""
        import pytest
        from support.scripted_checks import check
        def test_right(hilt): check(hilt)
        def test_wrong(hilt): check(hilt, stage="device")

        @pytest.mark.hilt_platforms("gpu")
        def test_elsewhere(hilt): check(hilt)
        """
    )
    Path("empty.onnx").touch()
    Path("m.hilt.toml").write_text('model = "empty.onnx"')
    result = run("-p", f"no:{plugin}", "--hilt-report=r", "--hilt-baseline=b.toml", "--hilt-update-baseline")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    expected = {
        "check": "error",
        "test_right": "passed",
        "test_wrong": "mismatch",
        "test_elsewhere": "skipped",
    }
    assert outcomes(read_report(Path("r"))) == expected
    assert "test_right" in Path("b.toml").read_text()
