"""No command replaces or removes a file that hilt did not write. The first release's count as hilt's."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from hilt.fixtures import zoo
from hilt.harness import cli
from hilt.harness.replay.files import replaceable
from hilt.harness.replay.save import save_for_replay
from hilt.harness.validate.bundles import Bundles
from hilt.passes.base.errors import InputError
from support.bundles import TOO_STRICT, manifest_of, mismatch_of
from support.report_suite import outcomes, read_report
from support.scripted_checks import scripted_runner
from support.small_models import conv, determinant, sample
from support.stored import contents, unpack_stored

BASELINE, UPDATE = "--hilt-baseline=b.toml", "--hilt-update-baseline"


@pytest.fixture
def command(pytester, capsys, monkeypatch):
    onnx.save(conv(), "conv.onnx")
    monkeypatch.setattr(zoo, "NAMES", zoo.SINGLE_OPS[:1])
    return lambda line: (cli.main(line.split()), "".join(capsys.readouterr()))


@pytest.fixture
def run(pytester, monkeypatch):
    pytester.makepyfile(test_it="from support.scripted_checks import check\ndef test_it(hilt): check(hilt)")
    return scripted_runner(pytester, monkeypatch)


@pytest.fixture(scope="module")
def error():
    return mismatch_of("tosa-int", conv(), sample(), tolerance=TOO_STRICT)


def test_lower_removes_its_own_stale_stages_and_nothing_like_them(command):
    assert command("lower conv.onnx -o .")[0] == 0
    (quantized,) = Path().glob("conv.*-quantize.onnx")
    (edited,) = Path().glob("conv.*-saturate_masks.onnx")
    edited.write_bytes(edited.read_bytes() + b"\x32\x04mine")  # a doc string
    mine = [edited, Path(shutil.copy(quantized, "conv.50-epochs.onnx")), Path("conv.onnx")]
    before = [path.read_bytes() for path in mine]

    assert command("lower conv.onnx -o . --target gpu:onnxruntime")[0] == 0
    assert [path.read_bytes() for path in mine] == before
    assert not quantized.exists()
    assert command("lower conv.onnx -o . --target tosa-fp")[0] == 0  # over the first one's conv.tosa


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("conv.tosa", "tosa-fp"),
        ("conv.00-canonicalise.onnx", "tosa-fp"),
        ("conv.program.onnx", "gpu:onnxruntime"),
        (".conv.hilt-lower.json", "tosa-fp"),
    ],
)
def test_lower_changes_nothing_if_a_users_file_has_one_of_its_names(command, name, target, is_first):
    if not is_first:
        command(f"lower conv.onnx -o . --target {target}")
    onnx.save(determinant(), name, format="protobuf")
    before = contents(".")
    status, output = command(f"lower conv.onnx -o . --target {target}")
    assert (status, contents(".")) == (2, before)
    assert f"would replace {name}, which hilt did not write" in output


def test_lower_takes_up_the_first_releases_files(command):
    unpack_stored(".")
    shutil.copytree("lowered", "mixed")
    Path("mixed/conv.tosa").write_bytes(b"\0\0\0\0TOSA from another tool")
    assert command("lower conv.onnx -o mixed")[0] == 2
    old = Path("lowered/conv.tosa").read_bytes()
    assert command("lower conv.onnx -o lowered --target tosa-fp")[0] == 0
    assert Path("lowered/conv.tosa").read_bytes() != old
    assert not list(Path("lowered").glob("*quantize*"))
    model = conv()
    model.graph.name = "changed"
    onnx.save(model, "conv.onnx")
    assert command("lower conv.onnx -o float --target gpu:onnxruntime")[0] == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "index.html",
            "<!doctype html>\n<title>hilt report</title>\n<style></style><a href=1>Last night</a>",
        ),
        ("report.json", '{"tool": "another", "reads": {"format": "hilt-report"}}'),
        ("index.html", None),
    ],
)
def test_report_stops_at_a_file_that_is_not_hilts(run, name, text):
    Path("docs").mkdir()
    Path("docs", name).write_text(text) if text else Path("docs", name).symlink_to("absent")
    result = run("--hilt-report=docs")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*would replace {name}, which hilt did not write*"])
    assert [path.name for path in Path("docs").iterdir()] == [name]
    assert Path("docs", name).read_text() == text if text else Path("docs", name).is_symlink()


def test_page_that_another_tool_writes_during_the_run_stays(pytester, run):
    pytester.makepyfile(test_it="def test_it(): open('docs/index.html', 'w').close()")
    assert run("--hilt-report=docs").ret == pytest.ExitCode.INTERNAL_ERROR
    assert Path("docs/index.html").read_text() == ""


def test_first_releases_report_is_updated_and_its_bundle_leaves_the_folder(run, command):
    unpack_stored(".")
    bundle = Path("report/replay/test_kws-tosa-int.zip").read_bytes()
    Path("hilt-out").mkdir()
    for name in ("report/replay/mine.zip", "hilt-out/test_kws-tosa-int.zip"):
        Path(name).write_text("mine")
    result = run("--hilt-report=report")
    result.stdout.fnmatch_lines(["hilt: moved 1 bundle of earlier runs*"])
    assert outcomes(read_report(Path("report"))) == {"test_it": "passed"}
    assert list(contents("report/replay").values()) == [b"mine"]
    moved, mine = sorted(contents("hilt-out").items(), key=lambda pair: pair[0].name)
    assert (moved[1], mine[1]) == (bundle, b"mine")
    assert "recorded: mismatch; now: mismatch" in command(f"replay {moved[0]}")[1]


def test_first_releases_baseline_holds_and_gains_the_checks_of_teardowns(pytester, run):
    unpack_stored(".")
    source = """
        import pytest
        from support.scripted_checks import check

        @pytest.fixture
        def afterwards(hilt):
            yield
            check(hilt, 20)

        def test_two(hilt): check(hilt, 40, cycles={}); check(hilt, 1e999)
        def test_teardown(hilt, afterwards): check(hilt, 30)
    """
    pytester.makepyfile(test_it=source.format(1100))
    run(BASELINE).assert_outcomes(passed=1, failed=1)
    pytester.makepyfile(test_it=source.format(1000))
    result = run(BASELINE)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  3 of 4 checks compared: *"])
    run(BASELINE, UPDATE).stdout.fnmatch_lines(["*0 added, 1 changed, 0 removed, 1 as they were"])
    run(BASELINE).stdout.fnmatch_lines(["  4 of 4 checks compared: *"])
    assert Path("b.toml").read_text().count("#") == 1


@pytest.mark.parametrize(
    "text",
    ["version = 1\n[build]\nflags = []", "version = 1 # of our notes", "version = 1\n[devices]", "a = 1", ""],
)
def test_update_leaves_another_toml_file_alone(run, text):
    Path("b.toml").write_text(text)
    assert run(BASELINE, UPDATE).ret == pytest.ExitCode.USAGE_ERROR
    assert Path("b.toml").read_text() == text


@pytest.mark.parametrize(
    ("name", "text"), [("validation.md", "# Validation of ours"), ("validation.json", "{}")]
)
def test_validate_stops_at_a_file_that_is_not_hilts(command, name, text):
    Path(name).write_text(text)
    before = contents(".")
    status, output = command("validate --target tosa-fp -o .")
    assert (status, contents(".")) == (2, before)
    assert f"would replace {name}" in output


def test_validate_replaces_the_first_releases_report_and_asks_for_no_file_of_the_users(command, error):
    unpack_stored(".")
    assert command("validate --target tosa-int -o validation")[1].endswith("send back the whole folder\n")
    assert json.loads(Path("validation/validation.json").read_text())["target"] == "tosa-int"
    error.save_bundle("validation/replay/validate-kws.zip")
    Path("validation/replay/validate-abs.zip").write_text("mine")
    before = contents("validation/replay")
    written = Bundles(Path("validation"), str).write("abs", "abs", error._failure, "")
    assert manifest_of(f"validation/{written}")["test"] == "abs"
    assert "send back only it" in command("validate --target tosa-int -o validation")[1]
    assert contents("validation/replay") == before


def test_bundle_takes_a_name_that_no_other_file_has(tmp_path, error):
    def save():
        return save_for_replay(error, tmp_path, test="t.py::test", name="test", cwd=tmp_path)

    for _ in range(3):
        save().write_text("mine")
    assert save() == save()
    assert sorted(data == b"mine" for data in contents(tmp_path).values()) == [False, True, True, True]


def test_path_for_a_saved_bundle_is_free_empty_or_a_bundle(tmp_path, error):
    path = tmp_path / "kws.zip"
    for prepare in (lambda: None, path.touch, lambda: error.save_bundle(path)):
        prepare()
        assert replaceable(str(path)) == path
    shutil.make_archive(tmp_path / "kws", "zip", Path(__file__).parent, Path(__file__).name)
    with pytest.raises(InputError, match="is no replay bundle"):
        replaceable(path)
