"""What boards, FVPs and QEMU share: choosing them, memory modes, state, and the check's guards."""

import numpy as np
import pytest

from hilt.fixtures import zoo
from hilt.harness import ConfigError, Mismatch, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.targets.ethosu.npu import Npu
from hilt.targets.registry import resolve
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import BoardStandIn, write_lab
from support.graphs import model, normal
from support.lowering import prepare
from support.small_models import conv, sample

ONE_TEST = "def test_it(hilt): pass"


@pytest.fixture
def fvp(tmp_path):
    return fvp_stand_in.install(tmp_path / "bin")


@pytest.fixture
def lab(tmp_path, fvp):
    def with_keys(platform="corstone-300", family="u55", **keys):
        device = {"platform": platform, "engine": "fvp", "executable": str(fvp.executable(family)), **keys}
        return write_lab(tmp_path / "lab.toml", {"sim": device})

    return with_keys


@pytest.mark.parametrize(
    ("family", "mode", "config"),
    [
        ("u55", "Sram_Only", "Ethos_U55_High_End_Embedded"),
        ("u55", "Shared_Sram", "Ethos_U55_Deep_Embedded"),
        ("u65", "Sram_Only", "Ethos_U65_Embedded"),
        ("u65", "Shared_Sram", "Ethos_U65_Embedded"),
        ("u65", "Dedicated_Sram_384KB", "Ethos_U65_Mid_End"),
    ],
)
def test_memory_modes(lab, family, mode, config):
    case = zoo.build("ds_cnn")
    file = lab(f"corstone-300-{family}-256", family, memory_mode=mode, system_config=config)
    with connect("sim", lab=file) as target:
        assert target.check(case.model, *case.inputs, calibration=case.calibration).max_steps == 0


def test_a_model_that_does_not_fit_starts_nothing(lab, fvp):
    inputs = {"x": normal(1, 1100, 1000), "z": normal(1, 1100, 1000, seed=1)}
    numbers = r"needs 2,2\d\d,\d+ bytes of SRAM .* has 2,097,152"
    with connect("sim", lab=lab()) as target, pytest.raises(UnsupportedModel, match=numbers):
        target.check(model("y = Add(x, z)", inputs), *inputs.values())
    assert not fvp.starts()


def test_a_board_with_another_npu_gets_no_program(tmp_path):
    with BoardStandIn(tmp_path / "board", Npu("u55", 256)) as board:
        lab = write_lab(tmp_path / "lab.toml", {"mps3": board.keys(platform="corstone-300")})
        with connect("mps3", lab=lab) as target:
            with pytest.raises(ConfigError, match="for an ethos-u55-128, but it has an ethos-u55-256"):
                target.check(conv(), sample())
            assert len(board.uart.received) < 200


def test_only_counted_cycles_are_called_cycles(lab):
    with connect("sim", lab=lab()) as fast, connect("sim", lab=lab(count_cycles=True)) as counting:
        assert set(fast.check(conv(), sample()).metrics) == {"estimated_cycles", "sram_bytes", "flash_bytes"}
        assert counting.check(conv(), sample()).metrics["cycles"] == fvp_stand_in.CYCLES


def test_an_unwritten_output_is_told_even_where_it_lies_over_the_input(lab, fvp):
    fvp.misbehave("no_output")
    with connect("sim", lab=lab()) as target, pytest.raises(Mismatch, match="'y' not written"):
        target.check(model("y = Tanh(x)", {"x": sample()}), sample())


def test_an_output_may_really_hold_the_arenas_fill(lab):
    x = np.full((4, 20), 0xA5 - 256, np.int8)
    x[0] = np.arange(20)
    with connect("sim", lab=lab()) as target:
        [actual] = target.check(model("y = Transpose(x)", {"x": x}), x).outputs
    np.testing.assert_array_equal(actual, x.T)


def test_state_lasts_across_runs_and_other_programs(lab, test_data):
    dtln = test_data / "models" / "dtln_lstm_int8" / "model.tflite"
    frame = np.random.default_rng(0).integers(-128, -90, (1, 1, 257), np.int8)
    with connect("sim", lab=lab()) as target:
        first = target.check(dtln, frame)
        target.check(conv(), sample())
        second = target.check(dtln, frame)
    assert first.max_steps == second.max_steps == 0
    assert (first.outputs[0] != second.outputs[0]).any()


def test_without_an_fvp_nothing_runs(pytester, monkeypatch):
    monkeypatch.setenv("PATH", str(pytester.path))
    pytester.makepyfile(ONE_TEST)
    result = pytester.runpytest_subprocess("--target=corstone-300:fvp", timeout=60)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*corstone-300:fvp needs Arm's FVP, and none was found. Download*"])
    result.stdout.no_fnmatch_line("*collected*")


def test_an_installed_fvp_is_preferred_to_the_model(fvp, monkeypatch):
    monkeypatch.setenv("PATH", str(fvp.folder))
    with connect("corstone-300") as target:
        assert target.engine == "corstone-300:fvp"


def test_pytest_finds_the_lab_file_and_names_the_device(pytester, lab):
    pytester.makepyfile(ONE_TEST)
    lab().rename(pytester.path / "lab.toml")
    result = pytester.runpytest_subprocess("--target=corstone-300", timeout=60)
    result.stdout.fnmatch_lines(
        ["hilt: corstone-300:fvp (sim: hilt's firmware on */FVP_*U55, * in fast mode)"]
    )
    (pytester.path / "lab.toml").rename(pytester.path / "other.toml")
    pytester.makeini("[pytest]\nhilt_lab = other.toml")
    pytester.runpytest_subprocess("--target=sim", timeout=60).assert_outcomes(passed=1)


def test_a_wrong_lab_file_stops_before_any_test(pytester):
    pytester.makepyfile(ONE_TEST)
    write_lab(
        pytester.path / "lab.toml", {"a": {"platform": "corstone-300", "engine": "board", "serial": ""}}
    )
    result = pytester.runpytest_subprocess("--target=a", timeout=60)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*lab.toml: devices.a.serial: empty; give it a value"])


def test_flash_and_doctor(tmp_path, capsys):
    with BoardStandIn(tmp_path / "board", flashed=False) as board:
        lab = f"--lab={write_lab(tmp_path / 'lab.toml', {'mps3': board.keys()})}"
        assert main(["flash", "corstone-300", lab]) == 2
        assert "is not a board of the lab" in capsys.readouterr().err
        assert not board.commands
        assert main(["flash", "mps3", lab]) == 0
        assert main(["doctor", "--target=mps3,corstone-300:qemu", lab]) == 0
    assert capsys.readouterr().out.count("ok: a convolution agrees") == 2


@pytest.mark.parametrize("name", ["tosa-int", "corstone-300:model", "corstone-300:qemu", "gpu", "gpu:cuda"])
def test_no_engine_takes_an_input_of_another_type(name):
    spec = resolve(name)
    job = prepare(conv(), [sample()], None, spec.capabilities)
    (x,) = job.device_inputs()
    engine = spec.create()
    with pytest.raises(ValueError, match=rf"is uint\d+\[.*\], but the program takes {x.dtype}\["):
        engine.run(job.segment, [x.view(f"u{x.itemsize}")])
