"""ExecuTorch's convention on QEMU, and both on the FVP, with stand-ins for the runners."""

import os
import shutil
import tempfile

import numpy as np
import pytest

from hilt.harness import ConfigError, DeviceError, Tolerance, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.harness.errors import failure_of
from stand_ins import fvp, runners
from support.bundles import mismatch_of
from support.graphs import normal
from support.pte_files import SHAPE, Program, in_floats, looked_up, through_delegate, vela_lookup
from support.runners import connect_to, lab_with
from support.simulator_checks import descendants
from support.small_models import conv, sample, two_heads

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

STORED = np.random.default_rng(0).integers(-128, 128, SHAPE, np.int8)
X = normal(*SHAPE)


@pytest.fixture
def program(tmp_path):
    m = Program().method()
    y = m.ethosu(vela_lookup(SHAPE), m.input(SHAPE, "int8"), m.tensor(SHAPE, "int8"))
    return m.returns(y).save(tmp_path)


@pytest.fixture
def on_qemu(tmp_path):
    if not (shutil.which("qemu-system-arm") and shutil.which("arm-none-eabi-gcc")):
        pytest.skip("needs QEMU and arm-none-eabi-gcc")

    def keys(*defined, **changes):
        elf = runners.build(tmp_path, *defined)
        usual = {"platform": "corstone-300", "engine": "qemu", "firmware": elf.name, "runner": "executorch"}
        return usual | {"retries": 0} | changes

    return keys


@pytest.fixture
def on_fvp(tmp_path):
    def keys(runner, runtime, quirk="none", family="u55", **changes):
        return {
            "platform": "corstone-320" if family == "u85" else "corstone-300",
            "engine": "fvp",
            "executable": str(fvp.install(tmp_path / "fvps", version="11.32").executable(family)),
            "firmware": str(runners.script(tmp_path, runtime, quirk)),
            "runner": runner,
            "retries": 0,
            **changes,
        }

    return keys


def test_semihosted_files_and_the_interrupt_on_qemu(tmp_path, on_qemu, program):
    with connect_to(tmp_path, on_qemu()) as target:
        result = target.check(program, STORED, expected=[looked_up(STORED)])
    assert (result.max_steps, result.compared_with) == (0, ("hilt's Ethos-U model", "the expected outputs"))


@pytest.mark.parametrize(
    ("quirk", "kind", "words"),
    [
        ("MISSING_KERNEL", UnsupportedModel, r"it says\n.*Missing operator: \[3\] aten::cumsum.out"),
        ("HANG", DeviceError, r"(?s)did not finish in 3 s.\n  its console ends:\n.*Running executor"),
        ("SILENT", DeviceError, "printed nothing in 3 s. Check that `firmware`"),
        ("CPU_FAULT", DeviceError, r"(?s)met a CPU fault.*Hard fault"),
        ("NPU_FAULT", DeviceError, r"(?s)met an NPU fault.*reaches no memory at 0x40000000"),
        ("BYTE_ACCESS", DeviceError, "register 0x48102008 other than by whole words"),
        ("NO_FILE", DeviceError, "wrote no out-0.bin"),
    ],
)
def test_trouble_is_named_and_leaves_nothing(tmp_path, monkeypatch, on_qemu, program, quirk, kind, words):
    keys = on_qemu(quirk, timeout=3 if quirk in ("HANG", "SILENT") else 60)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with connect_to(tmp_path, keys) as target, pytest.raises(kind, match=words):
        target.check(program, STORED, expected=[looked_up(STORED)])
    assert not list(scratch.glob("hilt-runner-*"))
    assert not [pid for pid in descendants(os.getpid()) if "qemu" in os.path.realpath(f"/proc/{pid}/exe")]


def test_one_wrong_step_blames_the_runner_and_replays(tmp_path, on_qemu, program, capsys):
    np.save(tmp_path / "x.npy", STORED)
    np.save(tmp_path / "y.npy", looked_up(STORED))
    lab = ["--lab", str(lab_with(tmp_path, on_qemu("WRONG")))]
    data = ["--input", str(tmp_path / "x.npy"), "--expected", str(tmp_path / "y.npy")]
    assert main(["check", str(program), *data, "--target", "device", "-o", str(tmp_path / "out"), *lab]) == 1
    assert "the runner, with ExecuTorch (hilt's Ethos-U model gets the right" in "".join(capsys.readouterr())
    (bundle,) = map(str, (tmp_path / "out").rglob("*.zip"))
    assert main(["replay", bundle, *lab]) == 1
    assert main(["replay", bundle, "--target", "corstone-300:model"]) == 0


def test_only_the_first_method_can_run(tmp_path, on_qemu):
    program = Program()
    for name in ("encode", "forward"):
        m = program.method(name)
        m.returns(through_delegate(m, m.input(SHAPE)))
    with (
        connect_to(tmp_path, on_qemu()) as target,
        pytest.raises(UnsupportedModel, match="first method, encode"),
    ):
        target.deploy(program.save(tmp_path), X)


@pytest.mark.parametrize("family", ["u55", "u85"])
def test_the_evaluation_kit_on_an_fvp(tmp_path, on_fvp, family):
    with connect_to(tmp_path, on_fvp("mlek", "ethos-u", family=family, count_cycles=True)) as target:
        result = target.check(two_heads(), sample())
    counts = [result.metrics[name] for name in ("cycles", "active_cycles", "sram_read_beats")]
    assert (result.max_steps, counts) == (0, [runners.CYCLES, runners.CYCLES - 21, runners.READ_BEATS])


@pytest.mark.parametrize(
    ("family", "npu", "external"), [("u55", "ethos-u55-128", 1), ("u85", "ethos-u85-256", 2)]
)
def test_executorch_on_an_fvp(tmp_path, on_fvp, family, npu, external):
    m = Program().method()
    x = m.input(SHAPE)
    path = m.returns(x, through_delegate(m, x, blocks=vela_lookup(SHAPE, npu))).save(tmp_path)
    with connect_to(
        tmp_path, on_fvp("executorch", "EthosUBackend", family=family, count_cycles=True)
    ) as target:
        x = np.rint(X * 20).astype(np.float32) * np.float32(0.05)
        result = target.check(path, x, outputs=[1], expected=[in_floats(x)], tolerance=Tolerance(max_steps=0))
    counts = [result.metrics[name] for name in ("cycles", "sram_read_beats", "external_read_beats")]
    assert counts == [runners.CYCLES, runners.READ_BEATS, runners.READ_BEATS + external]


def test_a_wrong_runtime_on_an_fvp_is_told_from_the_compiler(tmp_path, on_fvp):
    lab = lab_with(tmp_path, on_fvp("mlek", "ethos-u", "wrong"))
    found = failure_of(mismatch_of("device", conv(), sample(), lab=lab))
    assert found.diagnosis.blame.startswith("the runner, with TFLite Micro, or its device (")
    assert "cycles" not in found.comparison.run.metrics  # in fast mode


@pytest.mark.parametrize(
    ("quirk", "kind", "words"),
    [
        (
            "small_arena",
            UnsupportedModel,
            r"it says\n    TFLM - Failed to resize buffer.*\n    ERROR - tensor",
        ),
        ("static", DeviceError, "did not copy its outputs to 0x93000000"),
        ("hang", DeviceError, "did not finish in 2 s"),
        ("silent", DeviceError, "printed nothing in 2 s"),
    ],
)
def test_trouble_on_an_fvp(tmp_path, on_fvp, quirk, kind, words):
    keys = on_fvp("mlek", "ethos-u", quirk, timeout=2 if quirk in ("hang", "silent") else 60)
    with connect_to(tmp_path, keys) as target, pytest.raises(kind, match=words):
        target.run(conv(), sample())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"runner": None}, "firmware: it needs `runner`"),
        ({"firmware": None}, "runner: it needs `firmware`"),
        ({"runner": "tvm"}, "mlek"),
        ({"link": "uart"}, "link: only hilt's own firmware has one"),
        ({"firmware": "missing.elf"}, r"missing.elf, cannot be read: No such file or directory. Build it"),
        ({"firmware": "lab.toml"}, "is no ELF executable for a Cortex-M"),
        ({"firmware": "."}, "cannot be read"),
    ],
)
def test_wrong_keys(tmp_path, on_fvp, changes, words):
    keys = {key: value for key, value in (on_fvp("mlek", "ethos-u") | changes).items() if value}
    with pytest.raises(ConfigError, match=words):
        connect("device", lab=lab_with(tmp_path, keys))
