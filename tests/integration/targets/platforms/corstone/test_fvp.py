"""The FVP engine, on the stand-in for Arm's executables."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from hilt.harness.cli import main
from hilt.passes.base.cache.settings import cache_folder
from hilt.passes.base.errors import ConfigError
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.platforms.corstone.fvp.device import FvpDevice
from hilt.targets.platforms.corstone.fvp.install import find_fvp
from hilt.targets.platforms.corstone.keys import FvpEntry
from stand_ins import fvp as fvp_stand_in
from support.simulator_checks import assert_copies, copy_job, descendants, survivors, write_lab

U55, U85 = Npu("u55", 128), Npu("u85", 256)


def entry(**keys):
    return FvpEntry(platform="corstone-300", engine="fvp", **keys)


@pytest.fixture
def fvps(tmp_path):
    return fvp_stand_in.install(tmp_path / "Arm's FVP" / "models" / "Linux64_GCC-9.3")


@pytest.fixture
def make_device(fvps):
    with ExitStack() as stack:

        def make_device(npu=U55, fvps=fvps, **keys):
            device = FvpDevice("sim", npu, entry(executable=str(fvps.executable(npu.family)), **keys))
            stack.callback(device.disconnect)
            return device

        yield make_device


def test_fast_by_default_and_cycles_on_request(fvps, make_device):
    fast, counting = make_device(), make_device(count_cycles=True)
    assert (fast.counts_cycles, counting.counts_cycles) == (False, True)
    fast.connect()
    assert assert_copies(counting.connect(), counting.system)["cycles"] == fvp_stand_in.CYCLES
    assert ["ethosu.extra_args=--fast" in arguments for _, arguments in fvps.starts()] == [True, False]
    assert not make_device(count_cycles=True, parameters={"ethosu.extra_args": "--fast"}).counts_cycles


def test_port_comes_from_the_start_up_line(make_device):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        device = make_device(link="uart", parameters={"mps3_board.telnetterminal0.start_port": port})
        assert_copies(device.connect(), device.system)
    assert int(re.search(r"telnetterminal0: .* port (\d+)", device.take_log())[1]) > port


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"mps4_board.uart0.out_file": "-"}, "status 1.*parameter not found: mps4_board.uart0.out_file"),
        ({"ethosu.num_macs": 100}, "status 1.*'100' is not a value"),
        ({"mps3_board.telnetterminal0.mode": "telnet"}, "status 1.*negotiation is wrong"),
        ({"mps3_board.uart0.shutdown_on_eot": 1}, "exited with status 0"),
    ],
)
def test_parameter_that_breaks_it_is_reported_with_the_log(make_device, parameters, complaint):
    device = make_device(link="uart", parameters=parameters)
    with pytest.raises(DeviceError, match=f"(?s){complaint}"):
        assert_copies(device.connect(), device.system)


@pytest.mark.parametrize(
    ("link", "how", "complaint"),
    [
        ("semihosting", "hang_at_start", 'did not answer HELLO.*Try link = "uart".*Ethos-U rev'),
        ("uart", "hang_at_start", 'did not answer HELLO.*Try link = "semihosting".*Ethos-U rev'),
        ("uart", "never_listen", "did not name UART0's port"),
    ],
)
def test_banner_then_a_child_and_a_hang(fvps, make_device, link, how, complaint):
    device, others = make_device(link=link), descendants(os.getpid())
    device.start_timeout_s = 2
    fvps.misbehave(how)
    with pytest.raises(DeviceError, match=f"(?s){complaint}.*started child") as failure:
        device.connect()
    child = int(re.search(r"started child (\d+)", str(failure.value))[1])
    assert not survivors({child, fvps.starts()[0][0]})
    assert descendants(os.getpid()) <= others
    assert "started child" in device.take_log()


def test_time_limit_with_status_0_is_no_pass(fvps, make_device):
    device = make_device()
    monitor = device.connect()
    fvps.misbehave("time_limit")
    with pytest.raises(DeviceError, match=r"(?s)status 0 after it timed out.*CPU time has been exceeded"):
        monitor.run(copy_job(monitor, device.system), 30)


def test_one_simulator_until_a_failure_and_the_next_test_runs(fvps, pytester):
    keys = {"executable": str(fvps.executable("u55")), "timeout": 3, "retries": 0}
    lab = write_lab(pytester.path, "corstone-300", "fvp", **keys)
    pytester.makepyfile(f"""
        import pathlib, numpy as np, onnx.parser, pytest

        MODEL = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["" : 17]> g (float[3,5] x) => (float[3,5] y) {{ y = Tanh(x) }}'
        )
        STEPS = "work work fault work hang work crash work no_output work".split()

        @pytest.mark.parametrize("how", STEPS)
        def test_step(hilt, how):
            pathlib.Path({str(fvps.folder / "misbehave")!r}).write_text(how)
            hilt.check(MODEL, np.linspace(-2, 2, 15, dtype=np.float32).reshape(3, 5))
    """)
    result = pytester.runpytest_subprocess("--target=sim", f"--hilt-lab={lab}", timeout=120)
    result.assert_outcomes(passed=6, failed=4)
    result.stdout.fnmatch_lines(
        [
            "*NPU fault: bus fault on port AXI1, channel 2 (reading weights)*",
            "*the NPU did not finish in 3 s*",
            "*the FVP crashed (Aborted)*",
            "*output 'y' not written*",
        ]
    )
    assert len(fvps.starts()) == 4
    assert not survivors(pid for pid, _ in fvps.starts())


def assert_holds(monitor, system):
    data = bytes(range(256)) * 8
    monitor.write(system.ddr.base + 4, data)
    assert monitor.read(system.ddr.base, 4 + len(data)) == bytes.fromhex("cfdfdfdf") + data


@pytest.mark.parametrize("link", ["semihosting", "uart"])
@pytest.mark.parametrize("version", fvp_stand_in.VERSIONS)
def test_corstone_320_answers_at_the_first_start(make_device, tmp_path, version, link):
    fvps = fvp_stand_in.install_package(tmp_path / "package", version)
    device = make_device(U85, fvps, link=link)
    assert_holds(device.connect(), device.system)
    assert len(fvps.starts()) == 1


@pytest.mark.parametrize(
    ("version", "reports", "starts"), [("11.27", "11.28.32", 3), ("11.32", "no number", 2)]
)
def test_both_uarts_are_tried_where_the_version_does_not_tell(
    make_device, tmp_path, version, reports, starts
):
    fvps = fvp_stand_in.install(tmp_path / "other", version=version, reports=reports)
    device = make_device(U85, fvps, link="uart")
    device.start_timeout_s = 8
    for _ in range(2):
        assert_holds(device.connect(), device.system)
    assert len(fvps.starts()) == starts


def test_console_that_never_blocks(fvps, make_device):
    fvps.misbehave("console_never_blocks")
    device = make_device()
    monitor = device.connect()
    for _ in range(5):
        assert_copies(monitor, device.system)


def test_the_firmwares_folder_is_private_and_cannot_be_moved(fvps, make_device, tmp_path):
    device = make_device()
    assert_copies(device.connect(), device.system)
    (folder,) = (Path(word.partition("=")[2]) for word in fvps.starts()[0][1] if "semihosting-cwd" in word)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.name for path in folder.iterdir()} == {"request", "reply", "data"}
    device.disconnect()
    assert not folder.exists()
    with pytest.raises(ConfigError, match=r"remove cpu0\.semihosting-cwd"):
        make_device(parameters={"cpu0.semihosting-cwd": str(tmp_path)}).connect()


@pytest.mark.parametrize(
    ("without", "keys", "status", "finding"),
    [
        ((), {}, 0, "Fast Models 11.32.23, which has all the parameters"),
        (("cpu0.semihosting-cwd",), {}, 4, 'lacks cpu0.semihosting-cwd, which hilt sets.*link = "uart"'),
        (("cpu0.semihosting-cwd",), {"link": "uart"}, 0, "has all the parameters"),
        (
            ("ethosu.num_macs", "ethosu.extra_args"),
            {},
            4,
            "lacks ethosu.extra_args, ethosu.num_macs.*right FVP",
        ),
    ],
)
def test_doctor_names_the_version_and_what_is_missing(tmp_path, capsys, without, keys, status, finding):
    fvps = fvp_stand_in.install(tmp_path / "bin", version="11.32", without=without)
    lab = write_lab(tmp_path, "corstone-300", "fvp", executable=str(fvps.executable("u55")), **keys)
    assert main(["doctor", "--lab", str(lab), "--target", "sim"]) == status
    assert re.search(finding, capsys.readouterr().out)


def test_a_misspelt_parameter_and_an_fvp_that_cannot_answer(fvps, make_device):
    with pytest.raises(
        ConfigError, match=r"11\.27\.42 lacks ethosu\.macs; correct the lab file's `parameters`"
    ):
        make_device(parameters={"ethosu.macs": 128}).examine()
    fvps.executable("u55").write_text("#!/bin/sh\necho 'no licence'; exit 3\n")
    with pytest.raises(DeviceError, match=r"--version` exited with status 3\.\s+no licence"):
        make_device().examine()


@pytest.mark.parametrize("version", fvp_stand_in.VERSIONS)
def test_each_layout_is_found_and_gets_its_own_libpython(tmp_path, monkeypatch, version):
    def make_device(npu):
        return FvpDevice("sim", npu, entry())

    monkeypatch.setenv("HILT_CACHE_DIR", str(cache_folder()))
    monkeypatch.setenv("HOME", str(tmp_path))
    fvps = fvp_stand_in.install_package(tmp_path / "FVP_Corstone_SSE-320", version)
    libraries = tmp_path / "FVP_Corstone_SSE-320" / "python" / "lib"
    fvps.executable("u85").write_text(
        '#!/bin/sh\necho "[$LD_LIBRARY_PATH] libpython3.9.so.1.0: cannot open shared object file"; exit 127\n'
    )
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    with pytest.raises(DeviceError, match=r"(?s)add the python/lib folder.*\[\]"):
        make_device(U85).connect()
    libraries.mkdir(parents=True)
    (libraries / "libpython3.9.so.1.0").touch()
    with pytest.raises(DeviceError, match=re.escape(f"[{libraries}]")):
        make_device(U85).connect()


def test_search_order(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    installed = fvp_stand_in.install(tmp_path / "FVP_Corstone_SSE-320" / "models" / "Linux64_GCC-9.3")
    assert find_fvp(U85, entry()) == installed.executable("u85")
    on_path = fvp_stand_in.install(tmp_path / "bin", "VHT")
    assert find_fvp(U85, entry()) == on_path.executable("u85", "VHT")
    assert find_fvp(U55, entry(executable=str(installed.executable("u65")))) == installed.executable("u65")


@pytest.mark.parametrize(
    ("name", "problem"),
    [("./absent", "does not exist"), ("absent", "is not on PATH"), ("./", "is not an executable file")],
)
def test_named_executable_must_be_there(name, problem):
    with pytest.raises(ConfigError, match=problem):
        find_fvp(U55, entry(executable=name))


def test_finding_a_simulator_loads_nothing_heavy():
    code = (
        "import sys, hilt.targets.platforms.corstone.fvp.device; "
        "import hilt.targets.platforms.corstone.qemu.device; "
        "print({'numpy', 'serial', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "set()\n"
