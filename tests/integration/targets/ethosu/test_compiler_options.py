"""`sram_bytes` and `compiler_flags`, as keywords and as lab keys. The `vela` command gives the figures."""

import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from hilt.harness import ConfigError, UnsupportedModel, connect
from hilt.harness.baseline.keys import engine_key
from hilt.harness.cli import main
from hilt.harness.validate.identity import identify
from hilt.passes.base.cache import environment
from hilt.passes.base.errors import ToolError
from hilt.passes.base.lru import Lru
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.vela import compiler
from hilt.targets.ethosu.vela.flags import split_flags
from hilt.targets.ethosu.vela.settings import default_settings
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.parcel import pack_lab, unpack_lab
from hilt.targets.registry import resolve
from support.bundles import TOO_STRICT, edited, manifest_of, mismatch_of
from support.graphs import model, normal
from support.worker_calls import abort_with

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

MODEL, U65 = "corstone-300:model", "corstone-300-u65-256:model"
ENGINES = [
    "model",
    pytest.param("qemu", marks=pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs QEMU")),
]
IMAGE = np.random.default_rng(0).integers(-128, 128, (1, 96, 96, 3), dtype=np.int8)
X = normal(1, 3, 20, 24)
CONV = model("a = Conv(x, u) y = Conv(a, v)", {"x": X}, u=normal(16, 3, 3, 3), v=normal(8, 16, 3, 3))

U55_FLAGS = ("--accelerator-config=ethos-u55-128", "--system-config=Ethos_U55_High_End_Embedded")
USUAL = (*U55_FLAGS, "--config=Arm/vela.ini", "--memory-mode=Shared_Sram", "--arena-cache-size=2097152")
BOARD_INI = """\
; The names say nothing of what the modes are.
[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=Dram
Sram_clock_scale=1.0
Sram_burst_length=32
Dram_clock_scale=0.0625
Dram_burst_length=128

[Memory_Mode.Dedicated_To_Sram]
const_mem_area=Axi0
arena_mem_area=Axi0
cache_mem_area=Axi0

[Memory_Mode.Usual]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0

[Memory_Mode.Sram_Only_As_Cache]
const_mem_area=Axi1
arena_mem_area=Axi1
cache_mem_area=Axi0
arena_cache_size=40000"""
BOARD = ["--config=board.ini", "--system-config=Board", "--memory-mode=Usual"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("board.ini").write_text(BOARD_INI)
    return tmp_path


@pytest.fixture
def vww(test_data):
    return test_data / "models" / "mlperf_vww_int8" / "model.tflite"


def run_vela(network, *flags):
    subprocess.run([sys.executable, "-m", "ethosu.vela", network, *flags], check=True, capture_output=True)


@cache
def by_vela(network, *flags):
    with tempfile.TemporaryDirectory() as output:
        run_vela(network, f"--output-dir={output}", *flags)
        (row,) = csv.DictReader(next(Path(output).glob("*summary*.csv")).read_text().splitlines())
    kib = float(row["sram_memory_used"]) + float(row["on_chip_flash_memory_used"])
    return int(row["cycles_total"]), kib * 1024


def figures(holder):
    return holder.metrics["estimated_cycles"], holder.metrics["sram_bytes"]


def deployed(network, x=IMAGE, target=MODEL, lab=None, **options):
    with connect(target, lab=lab) as device:
        return figures(device.deploy(network, x, **options))


def lab_with(folder=Path(), engine="model", **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    path = folder / "lab.toml"
    path.write_text("\n".join(["[devices.a]", 'platform = "corstone-300"', f'engine = "{engine}"', *lines]))
    return path


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, ()),
        ({"sram_bytes": 60_000}, ("--arena-cache-size=60000",)),
        ({"compiler_flags": ["--optimise=Size"]}, ("--optimise=Size",)),
        ({"compiler_flags": ["--memory-mode=Sram_Only"]}, ("--memory-mode=Sram_Only",)),
    ],
)
def test_a_trained_model_is_compiled_as_by_vela_and_runs(vww, engine, options, flags):
    with connect(f"corstone-300:{engine}") as target:
        result = target.deploy(vww, IMAGE, **options).check(IMAGE)
    assert (figures(result), result.max_steps) == (by_vela(vww, *USUAL, *flags), 0)
    assert not flags or figures(result) != by_vela(vww, *USUAL)


@pytest.mark.parametrize(
    "flags",
    [
        ["--opt", "Size"],
        ["--optimise=Size", "--optimise=Performance"],
        ["--arena-cache-size", "60000"],
        ["--ar=60000", "--con", "Arm/vela.ini"],
        ["--sys=Ethos_U55_Deep_Embedded", "--acc=ethos-u55-128", "--cop-format=COP1"],
        ["--tensor-allocator", "LinearAlloc", "--verbose-all"],
    ],
    ids=" ".join,
)
def test_each_spelling_means_what_it_does_to_vela(vww, flags):
    assert deployed(vww, compiler_flags=flags) == by_vela(vww, *USUAL, *flags)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("mode", "kind"),
    [("Dedicated_To_Sram", "Sram_Only"), ("Usual", "Shared_Sram"), ("Sram_Only_As_Cache", "Dedicated_Sram")],
)
def test_a_mode_of_ones_own_is_placed_by_what_it_is(vww, engine, mode, kind):
    flags, target = (*BOARD, f"--memory-mode={mode}"), f"corstone-300-u65-256:{engine}"
    with connect(target) as device:
        net = device.deploy(vww, IMAGE, compiler_flags=flags)
        assert figures(net.check(IMAGE)) == by_vela(vww, "--accelerator-config=ethos-u65-256", *flags)
    assert resolve(target).create().compile(net.program.segments[0]).memory_mode == kind


def test_real_on_chip_flash_is_not_sram():
    Path("board.ini").write_text(BOARD_INI.replace("Dram", "OnChipFlash"))
    with connect(MODEL) as target:
        (segment,) = target.deploy(CONV, X, compiler_flags=BOARD).program.segments
    assert resolve(MODEL).create().compile(segment).memory_mode == "Shared_Sram"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_works(vww, encoding):
    path = Path("my configs", "the board.ini")
    path.parent.mkdir()
    path.write_bytes(f"; 400 MHz \u00b1 1\n{BOARD_INI}".replace("\n", "\r\n").encode(encoding))
    expected = by_vela(vww, U55_FLAGS[0], *BOARD)
    assert deployed(vww, compiler_flags=["--config", str(path), *BOARD[1:]]) == expected


def test_a_file_may_build_on_arms_and_on_another_of_its_name(vww):
    Path("more").mkdir()
    Path("more/board.ini").write_text(
        "[Memory_Mode.Small]\ninherit=Memory_Mode.Shared_Sram\narena_cache_size=60000"
    )
    flags = ["--config=board.ini", "--config=more/board.ini", "--memory-mode=Small"]
    assert deployed(vww, compiler_flags=flags) == by_vela(vww, *USUAL, "--arena-cache-size=60000")


def test_a_section_with_arms_name_takes_nothing_from_arms():
    Path("board.ini").write_text(BOARD_INI.replace("Mode.Usual", "Mode.Dedicated_Sram_256KB"))
    x = normal(1, 16, 128, 160)
    net = model("y = Conv(x, w)", {"x": x}, w=normal(16, 16, 3, 3))
    renamed = deployed(net, x, compiler_flags=[*BOARD, "--memory-mode=Dedicated_Sram_256KB"])
    Path("board.ini").write_text(BOARD_INI)
    assert renamed == deployed(net, x, compiler_flags=BOARD)


def test_sram_bytes_replaces_the_size_of_the_default_mode_only():
    x = normal(1, 16, 160, 160)
    net = model("a = Conv(x, w) y = Conv(a, w)", {"x": x}, w=normal(16, 16, 3, 3))
    assert deployed(net, x, U65)[1] <= 384 << 10 < deployed(net, x, U65, sram_bytes=2 << 20)[1]
    chosen = ["--memory-mode=Dedicated_Sram_256KB"]
    assert deployed(net, x, U65, sram_bytes=2 << 20, compiler_flags=chosen)[1] <= 256 << 10


@pytest.mark.parametrize(
    ("keys", "options", "flags"),
    [
        ({"sram_bytes": 60_000}, {}, ["--arena-cache-size=60000"]),
        ({"sram_bytes": 60_000}, {"sram_bytes": 1 << 20}, []),
        ({"compiler_flags": ["--optimise=Size"]}, {}, ["--optimise=Size"]),
        ({"compiler_flags": ["--optimise=Size"]}, {"compiler_flags": ["--optimise=Performance"]}, []),
        (
            {"compiler_flags": ["--arena-cache-size=900000"]},
            {"sram_bytes": 60_000},
            ["--arena-cache-size=60000"],
        ),
        ({"memory_mode": "Sram_Only"}, {"compiler_flags": ["--memory-mode=Shared_Sram"]}, []),
    ],
)
def test_the_keyword_comes_before_the_lab_key(vww, keys, options, flags):
    assert deployed(vww, target="a", lab=lab_with(**keys), **options) == by_vela(vww, *USUAL, *flags)


def test_a_labs_file_is_read_once_from_its_folder(vww, monkeypatch):
    expected, folder = by_vela(vww, U55_FLAGS[0], *BOARD), Path("the lab")
    folder.mkdir()
    Path("board.ini").rename(folder / "board.ini")
    path = lab_with(
        folder, compiler_flags=["--config", "board.ini"], system_config="Board", memory_mode="Usual"
    )
    lab = unpack_lab(pack_lab(read_lab(path)))
    with connect("a", lab=path) as target:
        shutil.rmtree(folder)
        assert figures(target.check(vww, IMAGE)) == expected
    assert resolve("a", lab).create().vela.configs == (BOARD_INI,)


@pytest.mark.parametrize("engine", ENGINES)
def test_what_does_not_fit_is_refused(vww, engine):
    with pytest.raises(UnsupportedModel, match=r"(?s)needs 49,152 bytes of SRAM.* 30,000.*`sram_bytes`"):
        deployed(vww, target=f"corstone-300:{engine}", sram_bytes=30_000)
    assert by_vela(vww, *USUAL, "--optimise=Size")[1] == 49_152


def test_a_size_in_the_flags_is_not_replaced_to_make_a_model_fit(vww):
    with pytest.raises(UnsupportedModel, match="Lower --arena-cache-size"):
        deployed(vww, sram_bytes=60_000, compiler_flags=["--arena-cache-size=900000"])


@pytest.mark.parametrize("size", [1, 100])
def test_a_tiny_sram_is_used_or_refused_in_dedicated_mode(vww, size):
    try:
        assert deployed(vww, target=U65, sram_bytes=size)[1] <= size
    except UnsupportedModel as error:
        assert "`sram_bytes`" in str(error)  # noqa: PT017


def test_only_the_model_has_more_sram_than_the_platform():
    x = normal(1, 1500, 1600)
    net = model("y = Tanh(x)", {"x": x})
    with connect(MODEL) as target:
        for size in (8 << 20, 1 << 40):
            assert target.check(net, x, sram_bytes=size).metrics["sram_bytes"] > 2 << 20
    too_much = "sram_bytes: 8,388,608 is more than the 2,097,152 .* corstone-300:model"
    with pytest.raises(ConfigError, match=too_much):
        resolve("corstone-300:qemu").create().compiler_options(8 << 20, [])
    with pytest.raises(ConfigError, match=f"devices.a.{too_much}"):
        read_lab(lab_with(engine="qemu", sram_bytes=8 << 20))


def test_a_compiled_file_must_fit_and_takes_no_flags(vww):
    run_vela(vww, "--output-dir=.", *USUAL)
    with connect("a", lab=lab_with(compiler_flags=["--optimise=Size"])) as target:
        target.run("model_vela.tflite", IMAGE, sram_bytes=80_000)
        with pytest.raises(UnsupportedModel, match=r"(?s)has 60,000.*`sram_bytes`"):
            target.deploy("model_vela.tflite", IMAGE, sram_bytes=60_000)
        with pytest.raises(ConfigError, match=r"already compiled.*compiler_flags"):
            target.deploy("model_vela.tflite", IMAGE, compiler_flags=["--optimise=Size"])


WRONG_FLAGS = {
    "--optimize=Size": "unrecognized arguments: --optimize=Size",
    "--optimise=size": "'size' is no name that it knows",
    "--optimise": "argument --optimise: expected one argument",
    "--arena-cache-size=1k": "invalid int value: '1k'",
    "--arena-cache-size=-1": "arena_cache_size=-1",
    "--m=Sram_Only": "ambiguous option",
    "--cpu-tensor-alignment=3": "a power of 2",
    "--ignore-ops=a-b": "only A-Z",
    "--memory-mode=Big": "Section Memory_Mode.Big not found",
    "--memory-mode=Dedicated_Sram": "arena_mem_area=OffChipFlash",
    f"{' '.join(BOARD)} --memory-mode=Sram_Only_As_Cache": "cannot write",
    "--config=gone.ini": "there is no file",
    "--config=board.txt": "ends in .ini",
    "--config": "expected one argument",
    "other.tflite": "hilt gives Vela the network",
    "-- other.tflite": "hilt gives Vela the network",
    "--output-dir=out": "--output-dir is not allowed",
    "--output-d out": "--output-dir is not allowed",
    "--output-format raw": "--output-format=raw is not allowed",
    "--acc=ethos-u65-256": "choose the NPU with --target",
    "--cop-format=COP2": "only COP1",
    "--separate-io-regions": "only COP1",
    "--debug-force-legacy-core": "legacy core",
    "--enable-debug-db": "none of Vela's files",
    **dict.fromkeys(
        ["-h", "--help", "--version", "--list-config-files", "--list-configs=board.ini", "--supp"],
        "stop before it compiles",
    ),
}


@pytest.mark.parametrize("words", WRONG_FLAGS)
def test_a_wrong_flag_is_explained(folder, words):
    with pytest.raises(ConfigError, match=re.escape(WRONG_FLAGS[words])):
        deployed(CONV, X, compiler_flags=words.split())
    with pytest.raises(ConfigError, match=f"devices.a.compiler_flags: .*{re.escape(WRONG_FLAGS[words])}"):
        read_lab(lab_with(compiler_flags=words.split()))
    assert sorted(path.name for path in folder.iterdir()) == ["board.ini", "lab.toml"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[System_Config.Board]", "", "no section headers"),
        ("=Dram", "=DDR", "'DDR' is no name"),
        ("400e6", "fast", "could not convert"),
        ("400e6", "0", "must be above 0"),
        ("axi1_port=", "axi1_port: ", "memory not configured"),
        ("Dram_", "Flash_", "memory not configured"),
    ],
)
def test_a_wrong_file_is_explained(old, new, said):
    Path("board.ini").write_text(BOARD_INI.replace(old, new))
    with pytest.raises(ConfigError, match=f"{said}.*--config"):
        deployed(CONV, X, compiler_flags=BOARD)


def test_every_flag_of_velas_is_refused_or_known_to_be_harmless():
    usage = subprocess.run([sys.executable, "-m", "ethosu.vela", "-h"], capture_output=True, text=True).stdout
    harmless = (
        "--(verbose|show|disable)-.*|--(config|system-config|memory-mode|optimise|arena-cache-size|ignore-ops|timing"
        "|force-symmetric-int-weights|tensor-allocator|max-block-dependency|cpu-tensor-alignment"
        "|hillclimb-max-iterations|experimental-softmax-int16-neg-exp-range|debug-force-regor)"
    )
    flags = re.findall(r"\[(--[\w-]+)", usage)
    assert len(flags) > 40
    for flag in (each for each in flags if not re.fullmatch(harmless, each)):
        with pytest.raises(ConfigError, match="is not allowed"):
            split_flags([flag, "other"], Npu("u55", 128))


def test_a_target_without_vela_ignores_both():
    with connect("tosa-int") as target:
        target.check(CONV, X, sram_bytes=1, compiler_flags=["--config=gone.ini"])


def test_a_crash_leaves_no_files(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    npu = Npu("u55", 128)
    with pytest.raises(ToolError, match="Vela crashed"):
        compiler._with_vela(npu, default_settings(npu), abort_with)
    assert [path.name for path in folder.iterdir()] == ["board.ini"]


def test_a_path_from_a_variable_is_written_nowhere(folder, monkeypatch):
    monkeypatch.setenv("PRIVATE", str(folder))
    spec = resolve(
        "a", read_lab(lab_with(compiler_flags=["--config=${PRIVATE}/board.ini"], sram_bytes=90_000))
    )
    assert engine_key(spec) == f"{MODEL} sram_bytes=90000 compiler_flags=--config=board.ini"
    facts = identify(spec)
    assert (facts["sram_bytes"], facts["compiler_flags"]) == ("90000", "['--config=board.ini']")
    with pytest.raises(ConfigError, match=re.escape("no file ${PRIVATE}/gone.ini")):
        read_lab(lab_with(compiler_flags=["--config=${PRIVATE}/gone.ini"]))


def test_keys_that_are_not_set_change_no_baseline():
    spec = resolve("a", read_lab(lab_with(compiler_flags=[])))
    assert engine_key(spec) == MODEL
    assert list(spec.create().settings) == ["system_config", "memory_mode"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sram_bytes": 0}, "sram_bytes: Input should be greater than 0"),
        ({"sram_bytes": "1k"}, "sram_bytes: Input should be a valid integer"),
        ({"compiler_flags": "--optimise=Size"}, 'compiler_flags: must be a list such as ["--optimise=Size"]'),
        ({"compiler_files": {}}, "compiler_files: unknown key"),
        ({"compiler_flags": BOARD[:1], "memory_mode": "Big"}, "Memory_Mode.Big not found"),
    ],
)
def test_a_wrong_lab_key_is_explained(keys, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        read_lab(lab_with(**keys))


def test_an_edited_file_is_compiled_again(vww, folder, monkeypatch):
    monkeypatch.delenv("HILT_NO_CACHE")
    monkeypatch.setenv("HILT_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setattr(environment, "code_has_changed", lambda files: False)
    first = deployed(vww, compiler_flags=BOARD)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_compiled", Lru(most_values=8, most_bytes=1 << 30))
        patch.setattr(compiler, "run_isolated", None)
        assert deployed(vww, compiler_flags=BOARD) == first
    Path("faster.ini").write_text(faster := BOARD_INI.replace("0.0625", "0.5"))
    Path("board.ini").write_text(faster)
    expected = by_vela(vww, U55_FLAGS[0], "--config=faster.ini", *BOARD[1:])
    assert deployed(vww, compiler_flags=BOARD) == expected != first


def test_the_command_takes_both(vww, capsys):
    assert main(["check", str(vww), f"--target={MODEL}", "--compiler-flags=--optimise Size"]) == 0
    assert f"{by_vela(vww, *USUAL, '--optimise=Size')[0]}" in capsys.readouterr().out.replace(",", "")
    assert main(["check", str(vww), f"--target={MODEL}", "--sram-bytes=30000"]) != 0
    assert "has 30,000" in "".join(capsys.readouterr())


def test_a_case_file_takes_both(vww, pytester):
    cases = pytester.mkdir("cases")
    (cases / "board.ini").write_text(BOARD_INI)
    (cases / "vww.hilt.toml").write_text(
        f"model = {json.dumps(str(vww))}\ncompiler_flags = {json.dumps(BOARD)}\n"
        "[cases.fits]\nsram_bytes = 60000\n[cases.too_small]\nsram_bytes = 30000\n"
    )
    result = pytester.runpytest_subprocess(f"--target={MODEL}", timeout=120)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*has 30,000*"])


@pytest.fixture
def bundle():
    lab = lab_with(compiler_flags=BOARD, sram_bytes=500_000)
    Path("mine.ini").write_text("[Memory_Mode.Mine]\ninherit=Memory_Mode.Dedicated_To_Sram")
    flags = ["--config=mine.ini", "--memory-mode=Mine"]
    mismatch_of("a", CONV, X, lab=lab, tolerance=TOO_STRICT, compiler_flags=flags).save_bundle("b.zip")
    for name in ("lab.toml", "board.ini", "mine.ini"):
        Path(name).unlink()
    return "b.zip"


def test_a_replay_compiles_alike_without_the_files(bundle, capsys):
    recorded = manifest_of(bundle)["target"]["vela"]
    assert (recorded["sram_bytes"], recorded["compiler_files"]) == (500_000, {"board.ini": BOARD_INI})
    assert main(["replay", bundle]) == 1
    printed = capsys.readouterr().out
    assert "500,000 bytes of SRAM, --config=board.ini, --system-config=Board" in printed
    assert "(as recorded)" in printed
    assert "outputs: the same as recorded" in printed


@pytest.mark.parametrize("holder", ["device", "segment"])
@pytest.mark.parametrize(
    ("flag", "said"),
    [("--config=here.ini", "text of here.ini is missing"), ("--output-d=out", "not allowed")],
)
def test_a_bundle_reads_and_writes_no_file(bundle, capsys, holder, flag, said):
    def change(manifest):
        record = manifest["target"]["vela"] if holder == "device" else manifest["trials"]["whole"]["program"]
        record["compiler_flags"].append(flag)

    Path("here.ini").write_text(BOARD_INI)
    assert main(["replay", str(edited(bundle, Path("edited.zip"), change))]) > 1
    assert said in "".join(capsys.readouterr())
    assert not Path("out").exists()
