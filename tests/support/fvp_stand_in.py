"""Acts as Arm's Corstone FVPs, as far as their documentation goes, and runs the ELF under unicorn.

`install(folder)` writes executables under Arm's names. What no real FVP would do on request is asked for
through the `Controls` that it returns.
"""

import argparse
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

MODELS = {
    "Corstone_SSE-300_Ethos-U55": ("u55", (32, 64, 128, 256), 128),
    "Corstone_SSE-300_Ethos-U65": ("u65", (256, 512), 512),
    "Corstone_SSE-320": ("u85", (128, 256, 512, 1024, 2048), 1024),
}
TERMINALS = (0, 1, 2, 5)
CYCLES = 123_456
"""What the cycle counter gains in a job, unless the NPU is in fast mode. It is no measurement."""

_FLAG, _NUMBER, _TEXT = "0|1|true|false", r"\d+|0x[0-9a-fA-F]+", ".*"
_EOT = b"\x04"
# Five commands, as on the real one. Which five is not documented.
_NEGOTIATION = bytes([255, 251, 1, 255, 251, 3, 255, 253, 3, 255, 251, 0, 255, 253, 0])


class Controls:
    def __init__(self, folder):
        self.folder = folder

    def executable(self, family, prefix="FVP"):
        return self.folder / next(f"{prefix}_{name}" for name in MODELS if MODELS[name][0] == family)

    def misbehave(self, how):
        """At the next start: "hang_at_start" or "never_listen". In the next job: "time_limit",
        "crash", or an `npu_behaviour` of the Machine, which lasts until another is set or it restarts."""
        (self.folder / "misbehave").write_text(how)

    def starts(self):
        """The process id and arguments of each start so far."""
        path = self.folder / "starts"
        lines = map(shlex.split, path.read_text().splitlines() if path.exists() else [])
        return [(int(pid), arguments) for pid, *arguments in lines]

    def take(self, *kinds):
        path = self.folder / "misbehave"
        if not path.exists() or (how := path.read_text()) not in kinds:
            return None
        path.unlink()
        return how


def install(folder, prefix="FVP"):
    folder.mkdir(parents=True, exist_ok=True)
    tests = Path(__file__).parents[1]
    start = f"import sys; sys.path.insert(0, {str(tests)!r}); from support.fvp_stand_in import main; main()"
    for model in MODELS:
        path = folder / f"{prefix}_{model}"
        command = shlex.join([sys.executable, "-P", "-u", "-c", start, str(folder), model])
        path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        path.chmod(0o755)
    return Controls(folder)


def documented_parameters(family, macs):
    """Each with a pattern for its values, and named without the prefix that differs between the models."""
    is_320 = family == "u85"
    board, subsystem = ("mps4_board.", "mps4_board.subsystem.") if is_320 else ("mps3_board.", "")
    on_board = {
        "visualisation.disable-visualisation": _FLAG,
        "uart0.out_file": _TEXT,
        "uart0.unbuffered_output": _FLAG,
        "uart0.shutdown_on_eot": _FLAG,
        "uart0.shutdown_tag": _TEXT,
    }
    terminal = {"start_telnet": _FLAG, "quiet": _FLAG, "mode": "raw|telnet", "start_port": r"\d+"}
    on_board |= {f"telnetterminal{n}.{name}": terminal[name] for n in TERMINALS for name in terminal}
    if not is_320:
        on_board |= {"uart0.rx_overrun_mode": "0|1", "FPGA_SRAM_SIZE": _NUMBER}
        on_board |= {"sse300.NUMVMBANK": _NUMBER, "sse300.VM_BANK_SIZE": _NUMBER}
    in_subsystem = {
        "ethosu.num_macs": "|".join(map(str, macs)),
        "ethosu.extra_args": "(--fast)?",
        "cpu0.semihosting-enable": _FLAG,
        "cpu0.CFGITCMSZ": _NUMBER,
        "cpu0.CFGDTCMSZ": _NUMBER,
    }
    elsewhere = {"vis_hdlcd.disable_visualisation": _FLAG} if is_320 else {}
    groups = ((board, on_board), (subsystem, in_subsystem), ("", elsewhere))
    return {prefix + name: (name, values) for prefix, group in groups for name, values in group.items()}


def _parse(model, arguments):
    parser = argparse.ArgumentParser(f"FVP_{model}", allow_abbrev=False)
    parser.add_argument("-C", action="append", default=[], dest="parameters")
    parser.add_argument("-a", type=Path, dest="elf")
    parser.add_argument("--timelimit", type=float)
    parser.add_argument("--version", action="version", version="Fast Models [hilt's stand-in]")
    options = parser.parse_args(arguments)
    family, macs, default_macs = MODELS[model]
    documented = documented_parameters(family, macs)
    settings = {"ethosu.num_macs": str(default_macs)}
    for parameter in options.parameters:
        name, _, value = parameter.partition("=")
        if name not in documented:
            sys.exit(f"Error: parameter not found: {name}")
        short_name, values = documented[name]
        if not re.fullmatch(values, value):
            sys.exit(f"Error: {value!r} is not a value of {name}")
        settings[short_name] = value
    if options.elf is None or not options.elf.is_file():
        sys.exit(f"Error: cannot load the application {options.elf}")
    return options, settings


def _is_on(settings, name):
    return settings.get(name) in ("1", "true")


def _listen(settings, number):
    port = int(settings.get(f"telnetterminal{number}.start_port", 5000))
    while True:
        try:
            listener = socket.create_server(("127.0.0.1", port))
            break
        except OSError:
            port += 1
    if not _is_on(settings, f"telnetterminal{number}.quiet"):
        print(f"telnetterminal{number}: Listening for serial connection on port {port}")
    return listener


def _stop_at_time_limit(*_):
    print("\nInfo: Simulation is stopping. Reason: CPU time has been exceeded.")
    print("\nInfo: /OSCI/SystemC: Simulation stopped by user.")
    os._exit(0)


def _hang_with_a_child():
    """The child leaves the process group, and holds the log's pipe open."""
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print(f"started child {child.pid}")
    time.sleep(600)


def _negotiate(connection):
    connection.sendall(_NEGOTIATION)
    answer = connection.recv(len(_NEGOTIATION), socket.MSG_WAITALL)
    if set(answer[::3]) != {255}:
        sys.exit("telnetterminal0: the client's answer to the negotiation is wrong")


def main():
    folder, model, *arguments = sys.argv[1:]
    controls = Controls(Path(folder))
    options, settings = _parse(model, arguments)
    with (controls.folder / "starts").open("a") as starts:
        print(os.getpid(), shlex.join(arguments), file=starts)
    if options.timelimit:
        signal.signal(signal.SIGALRM, _stop_at_time_limit)
        signal.setitimer(signal.ITIMER_REAL, options.timelimit)
    if controls.take("never_listen"):
        print("Fast Models [hilt's stand-in]")
        _hang_with_a_child()

    hangs = controls.take("hang_at_start")
    machine = None if hangs else _machine(options.elf, model, settings, controls)
    uart0, *_others = [_listen(settings, number) for number in TERMINALS]
    print("\n    Ethos-U rev 0 --- hilt's stand-in\n    Not Arm's model\n    Its cycle counts mean nothing\n")
    if hangs:
        _hang_with_a_child()
    _serve(machine, uart0, settings)


def _machine(elf, model, settings, controls):
    from hilt.targets.corstone.systems import CORSTONE_300, CORSTONE_320_FVP
    from hilt.targets.ethosu.npu import Npu
    from support.unicorn_machine import NPU_BEHAVIOURS, Machine

    npu = Npu(MODELS[model][0], int(settings["ethosu.num_macs"]))
    machine = Machine(elf, CORSTONE_320_FVP if npu.family == "u85" else CORSTONE_300, npu, log=print)
    machine.cycles_per_job = 1 if settings.get("ethosu.extra_args") else CYCLES

    def on_job():
        how = controls.take("time_limit", "crash", *NPU_BEHAVIOURS)
        if how == "time_limit":
            _stop_at_time_limit()
        if how == "crash":
            os.abort()
        machine.npu_behaviour = how or machine.npu_behaviour

    machine.on_job = on_job
    machine.feed(b"")  # what it prints before a client connects is lost
    return machine


def _serve(machine, listener, settings):
    from support.unicorn_machine import serve

    def on_output(data):
        if _is_on(settings, "uart0.shutdown_on_eot") and _EOT in data:
            print("Info: /OSCI/SystemC: Simulation stopped by user.")
            sys.exit(0)

    while True:
        connection, _ = listener.accept()
        with connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if settings.get("telnetterminal0.mode") != "raw":
                _negotiate(connection)
            serve(machine, connection, on_output=on_output)
