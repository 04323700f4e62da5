"""Acts as Arm's Corstone FVPs, as far as their documentation goes, and runs the ELF under unicorn.

`install(folder)` writes executables under Arm's names, of Fast Models 11.27 or 11.32. Like Arm's, they
buffer what they print unless it goes to a terminal. What no real FVP would do on request is asked for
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

from stand_ins import runners

MODELS = {
    "Corstone_SSE-300_Ethos-U55": ("u55", (32, 64, 128, 256), 128),
    "Corstone_SSE-300_Ethos-U65": ("u65", (256, 512), 512),
    "Corstone_SSE-320": ("u85", (128, 256, 512, 1024, 2048), 1024),
}
VERSIONS = {"11.27": "11.27.42 (Dec  9 2024)", "11.32": "11.32.23 (Aug  9 2026)"}
TERMINALS = (0, 1, 2, 5)
CYCLES = 123_456
"""What the cycle counter gains in a job, unless the NPU is in fast mode. It is no measurement."""

_FLAG, _NUMBER, _TEXT = "0|1|true|false", r"\d+|0x[0-9a-fA-F]+", ".*"
_EOT = b"\x04"
_LONGEST_SAFE_BURST = 24
# Five commands, as on the real one. Which five is not documented.
_NEGOTIATION = bytes([255, 251, 1, 255, 251, 3, 255, 253, 3, 255, 251, 0, 255, 253, 0])


class Controls:
    def __init__(self, folder):
        self.folder = folder

    def executable(self, family, prefix="FVP"):
        return self.folder / next(f"{prefix}_{name}" for name in MODELS if MODELS[name][0] == family)

    def misbehave(self, how):
        """At the next start: "hang_at_start", "never_listen" or "console_never_blocks". In the next job:
        "time_limit", "crash", or an `npu_behaviour` of the Machine, which lasts until it changes."""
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


def install_package(root, version):
    """As Arm's installer lays it out."""
    return install(root / ("bin" if version == "11.32" else "models/Linux64_GCC-9.3"), version=version)


def install(folder, prefix="FVP", version="11.27", *, reports=None, without=()):
    """`reports` is another text for its version, and `without` the names of parameters that it lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    tests = Path(__file__).parents[1]
    start = f"import sys; sys.path.insert(0, {str(tests)!r}); from stand_ins.fvp import main; main()"
    for model in MODELS:
        path = folder / f"{prefix}_{model}"
        identity = [model, version, reports or VERSIONS[version], ",".join(without)]
        command = shlex.join([sys.executable, "-P", "-E", "-c", start, str(folder), *identity])
        path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        path.chmod(0o755)
    return Controls(folder)


def parameters_of(family, macs, version):
    """Each with a pattern for its values, and named without the prefix that differs between the models.

    The names of a Corstone-320 are those that a real one lists, where HILT_TEST_DATA has them.
    """
    known = _documented_parameters(family, macs)
    if family == "u85" and (data := os.environ.get("HILT_TEST_DATA")):
        listed = Path(data, "fvp", "corstone-320-11.32-params.txt").read_text().split()
        known = {name: known.get(name, (name, _TEXT)) for name in listed}
    if (family, version) == ("u85", "11.27"):  # nobody has shown that it has this one
        del known["mps4_board.uart0.rx_overrun_mode"]
    return known


def _documented_parameters(family, macs):
    is_320 = family == "u85"
    board, subsystem = ("mps4_board.", "mps4_board.subsystem.") if is_320 else ("mps3_board.", "")
    on_board = {
        "visualisation.disable-visualisation": _FLAG,
        "uart0.out_file": _TEXT,
        "uart0.unbuffered_output": _FLAG,
        "uart0.shutdown_on_eot": _FLAG,
        "uart0.shutdown_tag": _TEXT,
        "uart0.rx_overrun_mode": "0|1|2",
    }
    terminal = {"start_telnet": _FLAG, "quiet": _FLAG, "mode": "raw|telnet", "start_port": r"\d+"}
    on_board |= {f"telnetterminal{n}.{name}": terminal[name] for n in TERMINALS for name in terminal}
    if not is_320:
        on_board |= {"FPGA_SRAM_SIZE": _NUMBER}
        on_board |= {"sse300.NUMVMBANK": _NUMBER, "sse300.VM_BANK_SIZE": _NUMBER}
    in_subsystem = {
        "ethosu.num_macs": "|".join(map(str, macs)),
        "ethosu.extra_args": "(--fast)?",
        "cpu0.semihosting-enable": _FLAG,
        "cpu0.semihosting-cwd": _TEXT,
        "cpu0.semihosting-cmd_line": _TEXT,
        "cpu0.semihosting-stack_base": _NUMBER,
        "cpu0.semihosting-heap_limit": _NUMBER,
        "cpu0.CFGITCMSZ": _NUMBER,
        "cpu0.CFGDTCMSZ": _NUMBER,
    }
    elsewhere = {"vis_hdlcd.disable_visualisation": _FLAG} if is_320 else {}
    groups = ((board, on_board), (subsystem, in_subsystem), ("", elsewhere))
    return {prefix + name: (name, values) for prefix, group in groups for name, values in group.items()}


def _parse(model, version, reported, without, arguments):
    parser = argparse.ArgumentParser(f"FVP_{model}", allow_abbrev=False)
    parser.add_argument("-C", action="append", default=[], dest="parameters")
    parser.add_argument("-a", type=Path, dest="elf")
    parser.add_argument("--data", action="append", default=[])
    parser.add_argument("--dump", action="append", default=[])
    parser.add_argument("--timelimit", type=float)
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--list-params", action="store_true")
    options = parser.parse_args(arguments)
    family, macs, default_macs = MODELS[model]
    documented = {k: v for k, v in parameters_of(family, macs, version).items() if k not in without}
    if options.version:
        print(f"\nFast Models [{reported}]\nhilt's stand-in, not Arm's model\n")
        sys.exit()
    if options.list_params:
        print("# Parameters:\n# instance.parameter=value       #(type, mode) default = 'def value'")
        print(*(f"{name}=0    # (int   , init-time) default = '0x0'  : a=b" for name in documented), sep="\n")
        sys.exit()
    settings = {"ethosu.num_macs": str(default_macs)}
    settings |= {name: "0" for name, _ in documented.values() if name == "uart0.rx_overrun_mode"}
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
    print("\nInfo: /OSCI/SystemC: Simulation stopped by user.", flush=True)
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
    folder, model, version, reported, without, *arguments = sys.argv[1:]
    controls = Controls(Path(folder))
    options, settings = _parse(model, version, reported, without.split(","), arguments)
    with (controls.folder / "starts").open("a") as starts:
        print(os.getpid(), shlex.join(arguments), file=starts)
    if options.timelimit:
        signal.signal(signal.SIGALRM, _stop_at_time_limit)
        signal.setitimer(signal.ITIMER_REAL, options.timelimit)
    if controls.take("never_listen"):
        print("Fast Models [hilt's stand-in]")
        _hang_with_a_child()

    if runners.quirk_of(options.elf):
        print("Fast Models [hilt's stand-in]", flush=True)
        family = MODELS[model][0]
        platform = f"corstone-{320 if family == 'u85' else 300}-{family}-{settings['ethosu.num_macs']}"
        runners.act(options.elf, platform, settings, options.data, options.dump)
        return

    hangs = controls.take("hang_at_start")
    machine = None if hangs else _machine(options.elf, model, version, settings, controls)
    uart0, *_others = [_listen(settings, number) for number in TERMINALS]
    print("\n    Ethos-U rev 0 --- hilt's stand-in\n    Not Arm's model\n    Its cycle counts mean nothing\n")
    if hangs:
        _hang_with_a_child()
    _serve(machine, uart0, settings)


def _machine(elf, model, version, settings, controls):
    from hilt.targets.ethosu.npu import Npu
    from stand_ins.corstone_maps import FVP_300, FVP_320_11_27, FVP_320_11_32
    from stand_ins.semihosting_host import SemihostingHost
    from stand_ins.unicorn_machine import NPU_BEHAVIOURS, Machine

    npu = Npu(MODELS[model][0], int(settings["ethosu.num_macs"]))
    system = {"11.27": FVP_320_11_27, "11.32": FVP_320_11_32}[version] if npu.family == "u85" else FVP_300
    machine = Machine(elf, system, npu, log=print)
    machine.fill_as_an_fvp()
    if _is_on(settings, "cpu0.semihosting-enable"):
        folder = settings.get("cpu0.semihosting-cwd", ".")
        machine.semihosting = SemihostingHost(folder, blocks=not controls.take("console_never_blocks"))
    machine.cycles_per_job = 1 if settings.get("ethosu.extra_args") else CYCLES

    def on_job():
        how = controls.take("time_limit", "crash", *NPU_BEHAVIOURS)
        if how == "time_limit":
            _stop_at_time_limit()
        if how == "crash":
            os.abort()
        machine.npu_behaviour = how or machine.npu_behaviour

    machine.on_job = on_job
    return machine


def _serve(machine, listener, settings):
    from stand_ins.unicorn_machine import serve

    def on_output(data):
        if _is_on(settings, "uart0.shutdown_on_eot") and _EOT in data:
            print("Info: /OSCI/SystemC: Simulation stopped by user.")
            sys.exit(0)

    def heard(burst):
        """The terminal has no flow control, so unless the UART holds input back, a long burst loses bytes."""
        if settings.get("uart0.rx_overrun_mode") != "0":
            return burst
        return burst[:_LONGEST_SAFE_BURST] + burst[_LONGEST_SAFE_BURST + 1 :: 2]

    machine.feed(b"")  # what it prints before a client connects is lost
    while True:
        connection, _ = listener.accept()
        with connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if settings.get("telnetterminal0.mode") != "raw":
                _negotiate(connection)
            serve(machine, connection, on_output=on_output, heard=heard)
