"""Nothing that hilt prints or writes holds a secret of the lab file."""

import base64
import socket
import sys
import traceback
import zipfile
from functools import partial
from pathlib import Path

import pytest

from hilt.harness import ConfigError, DeviceError, connect
from hilt.harness.baseline.keys import engine_key
from hilt.harness.cli import main
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.pool.waiting import first_free
from hilt.targets.lab.remote.agent import leases
from hilt.targets.platforms.corstone.board.timing import Timing
from hilt.targets.registry import resolve
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import BoardStandIn, write_lab
from stand_ins.sshd import sshd
from support.bundles import TOO_STRICT, mismatch_of
from support.small_models import conv, sample

WORD = "swordfish"
BOARD = {"platform": "corstone-300", "engine": "board", "retries": 0}
ECHO = ["sh", "-c", 'echo "$@"; ls /no-such-pdu', "sh"]


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("PDU_PASSWORD", WORD)
    timing = partial(Timing, prompt_s=0.01, greet_s=0.05, command_s=1)
    monkeypatch.setattr("hilt.targets.platforms.corstone.board.device.Timing", timing)


def everything_in(raised):
    """As with --showlocals --full-trace -vvv, less the test's own frame."""
    error = raised.value
    whole = traceback.TracebackException(type(error), error, raised.tb.tb_next, capture_locals=True)
    return "".join(whole.format())


def failure_on(folder, keys):
    with connect("dev", lab=write_lab(folder / "lab.toml", {"dev": keys})) as target:
        with pytest.raises(DeviceError) as raised:
            target.check(conv(), sample())
        return everything_in(raised) + target.session.engine.take_log()


@pytest.fixture
def silent_board(tmp_path):
    with BoardStandIn(tmp_path / "board") as board:
        board.hang("power")
        yield BOARD | {"serial": str(board.uart.path)}


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ([*ECHO, "--user", f"admin:{WORD}"], "`sh` ended with status 2"),
        ([*ECHO, "admin:${PDU_PASSWORD}"], "***:${PDU_PASSWORD}"),
        (["sh", "-xc", f"false --password {WORD}"], "ended with status 1"),
        (["sh", "-c", 'echo "${0#-p}"; cat /dev/null/x', f"-p{WORD}"], "Not a directory"),
        (["sh", "-c", 'printf %s "$0" | base64; false', f"admin:{WORD}"], "ended with status 1"),
        (["sh", "-c", 'echo "$0"; sleep 9', WORD], "did not end within 1 s"),
        (["sh", "-c", 'printf "$0%4090s" .; false', f"long{WORD}"], "ended with status 1"),
        ([f"pdu --password {WORD}"], "`pdu ...` cannot start"),
    ],
)
def test_a_command_shows_its_program_and_no_argument(tmp_path, silent_board, command, shown):
    text = failure_on(tmp_path, silent_board | {"power_cycle": command})
    assert shown in text
    assert WORD[-5:] not in text
    assert base64.b64encode(f"admin:{WORD}".encode()).decode() not in text


def test_on_a_lab_host(tmp_path, silent_board, monkeypatch):
    with sshd(tmp_path / "sshd") as server:
        for name, value in (server.env | {"HOST": server.alias}).items():
            monkeypatch.setenv(name, value)
        keys = {
            "ssh": "${HOST}",
            "python": sys.executable,
            "flash": [*ECHO, WORD],
            "power_cycle": [f"x {WORD}"],
        }
        text = failure_on(tmp_path, silent_board | keys)
    assert "${HOST}: `sh` ended with status 2" in text
    assert "`x ...` is not on the PATH" in text
    assert WORD not in text
    assert f"{server.alias}:" not in text


@pytest.mark.parametrize(
    "login", [f"socket://admin:{WORD}", f"rfc2217://admin:a@/{WORD}#", "socket://${PDU_PASSWORD}"]
)
def test_a_url_loses_its_login(tmp_path, login, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        text = failure_on(tmp_path, BOARD | {"serial": f"{login}@{address}"})
        main(["devices", f"--lab={tmp_path / 'lab.toml'}"])
        main(["doctor", "--target=dev", f"--lab={tmp_path / 'lab.toml'}"])
    for each in (text, capsys.readouterr().out):
        assert f"://{address}" in each
        assert "refused" in each
        assert WORD not in each


def test_a_port_from_a_variable_is_leased_but_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "FOLDER", str(tmp_path / "leases"))
    ports = {"hidden": "/dev/${PDU_PASSWORD}", "plain": f"/dev/{WORD}"}
    devices = {name: BOARD | {"serial": port, "lease_timeout": 0} for name, port in ports.items()}
    lab = read_lab(write_lab(tmp_path / "lab.toml", devices))
    assert resolve("hidden", lab).description.endswith("at /dev/${PDU_PASSWORD}")
    with first_free([("hidden", lab.devices["hidden"])], ""):
        (ticket,) = Path(leases.FOLDER).iterdir()
        assert WORD not in ticket.read_text()
        with (
            pytest.raises(DeviceError, match="stayed busy"),
            first_free([("plain", lab.devices["plain"])], ""),
        ):
            pass


def write_simulator(folder, value, ending):
    """An FVP behind a wrapper that prints its command line."""
    real, wrapper = fvp_stand_in.install(folder / "bin").executable("u55"), folder / "wrapper"
    wrapper.write_text(f'#!/bin/sh\necho "$@"\n{ending.format(real)}\n')
    wrapper.chmod(0o755)
    path = write_lab(folder / "lab.toml", {"dev": BOARD | {"engine": "fvp", "executable": str(wrapper)}})
    path.write_text(f'{path.read_text()}parameters = {{ "mps3_board.uart0.out_file" = "{folder}/{value}" }}')
    return path


def test_an_fvps_parameter_stays_out_of_a_bundle(tmp_path):
    lab = write_simulator(tmp_path, WORD, 'exec {} "$@"')
    mismatch_of("dev", conv(), sample(), lab=lab, tolerance=TOO_STRICT).save_bundle(tmp_path / "b.zip")
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        assert b"out_file=***" in bundle.read("device.log")
        assert not any(WORD.encode() in bundle.read(name) for name in bundle.namelist())


def test_a_worker_gets_the_value_and_publishes_the_name(pytester, tmp_path):
    lab = write_simulator(tmp_path, "${PDU_PASSWORD}", 'echo "$@" >"$0.arguments"; exit 1')
    pytester.makepyfile(
        """
        import numpy as np, onnx.parser

        def test_it(hilt):
            text = '<ir_version: 9, opset_import: ["" : 17]> g (float[3] x) => (float[3] y) { y = Tanh(x) }'
            hilt.check(onnx.parser.parse_model(text), np.arange(3, dtype=np.float32))
        """
    )
    options = ["-d", "--tx=popen//env:PDU_PASSWORD=another", "--target=dev", f"--hilt-lab={lab}"]
    options += ["--showlocals", "--full-trace", "--hilt-report=r", "--junitxml=j.xml"]
    result = pytester.runpytest_subprocess(*options, timeout=200)
    result.assert_outcomes(failed=1)
    assert WORD in (tmp_path / "wrapper.arguments").read_text()
    files = [(pytester.path / name).read_text() for name in ("r/report.json", "r/index.html", "j.xml")]
    for text in (result.stdout.str(), *files):
        assert "${PDU_PASSWORD}" in text
        assert WORD not in text


def test_provider_options_stay_out_of_errors_and_baselines(tmp_path, monkeypatch):
    options = '{ device_id = 1, license_key = "hunter2", path = "/a${N}/${PDU_PASSWORD}" }'
    monkeypatch.setenv("N", "7")
    lab = write_lab(
        tmp_path / "lab.toml", {"dev": {"platform": "gpu", "engine": "onnxruntime", "retries": 0}}
    )
    lab.write_text(f"{lab.read_text()}provider_options = {options}")
    key = engine_key(resolve("dev", read_lab(lab)))
    assert key == "gpu:onnxruntime device_id=1 license_key=*** path=/a${N}/${PDU_PASSWORD}"

    def echo(self, key, function, settings, *rest, **keywords):
        return {"blame": "device", "message": f"bad options {settings['options']}"}

    monkeypatch.setattr("hilt.targets.lab.remote.session.Agent.call_in_child", echo)
    with connect("dev", lab=lab) as target, pytest.raises(DeviceError, match="bad options") as raised:
        target.check(conv(), sample())
    assert WORD not in everything_in(raised)
    assert "hunter2" not in everything_in(raised)


@pytest.mark.parametrize(
    ("engine", "line", "shown"),
    [
        ("board", f'power_cycle = ["pdu", "{WORD}" "3"]', 'power_cycle = ["***", "***" "***"]'),
        ("board", f"power_cycle = [\u201c{WORD}\u201d]", "\\u201c***\\u201d"),
        ("board", f'power_cycle = "pdu {WORD}"', "must be a list"),
        ("board", f'power_cycle = ["pdu", ["{WORD}"]]', "power_cycle.1: Input should be a valid string"),
        ("board", f'mcc = ["socket://a:{WORD}@b:1"]', "mcc: Input should be a valid string"),
        ("board", 'timeout = "${PDU_PASSWORD}"', "not '${PDU_PASSWORD}'"),
        ("board", 'memory_mode = "${PDU_PASSWORD}"', "has no '${PDU_PASSWORD}'"),
        ("${PDU_PASSWORD}", "", "'${PDU_PASSWORD}' is not known"),
        ("fvp", f'parameters = "a={WORD}"', "parameters: Input should be a valid dictionary"),
        ("fvp", 'executable = "~/${PDU_PASSWORD}"', "~/${PDU_PASSWORD}, does not exist"),
        ("onnxruntime", f'provider_options = {{ use_tf32 = 1, a = "{WORD}" }}', "chosen with the key tf32"),
    ],
)
def test_an_error_in_the_lab_file_quotes_no_secret(tmp_path, engine, line, shown):
    platform, lab = "gpu" if engine == "onnxruntime" else "corstone-300", tmp_path / "lab.toml"
    serial = 'serial = "/dev/x"' if engine == "board" else ""
    lab.write_text(f'[devices.dev]\nplatform = "{platform}"\nengine = "{engine}"\n{serial}\n{line}\n')
    with pytest.raises(ConfigError) as raised:
        connect("dev", lab=lab)
    assert shown in str(raised.value)
    assert WORD not in everything_in(raised)
