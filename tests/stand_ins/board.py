"""An MPS3 or MPS4 on two ptys and a folder. It boots what its drive says, under unicorn.

    with BoardStandIn(tmp_path / "a") as board:     # runs this build of the firmware already
        connect("corstone-300:board", lab=board.write_lab())

Its behaviour follows Arm's documents and other people's logs of real boards. It shares no code with hilt's
side, and boots in a fraction of a second.
"""

import json
import os
import re
import select
import sys
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

from hilt.targets.ethosu.npu import Npu
from stand_ins.board_card import Card
from stand_ins.corstone_maps import MPS3_AN552, MPS4_FI101
from stand_ins.firmware_images import flashed_image
from stand_ins.unicorn_machine import Machine

USERS_IMAGE_LIST = b"TITLE: the user's own\r\n\r\n[IMAGES]\r\nTOTALIMAGES: 0 ;Number of Images (Max: 32)\r\n"
U55 = Npu("u55", 128)

_DESTRUCTIVE = {"FORMAT", "DEL", "EEPROM", "FILL", "REN", "COPY", "CAP", "USB_OFF", "SHUTDOWN"}
_POLL_S = 0.005


def write_lab(path, boards):
    """`boards` maps a device's name to its keys."""
    lines = []
    for name, keys in boards.items():
        lines += [f"[devices.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""]
    path.write_text("\n".join(lines))
    return path


class Port:
    """A pty behind a link that keeps its name, like those in /dev/serial/by-id."""

    def __init__(self, path):
        self.path = path
        self.received = bytearray()
        self._ends = ()
        self._lock = threading.Lock()

    def plug(self):
        with self._lock:
            if not self._ends:
                self._ends = os.openpty()
                tty.setraw(self._ends[1])
                os.set_blocking(self._ends[0], False)
                self.path.symlink_to(os.ttyname(self._ends[1]))

    def unplug(self):
        with self._lock:
            self.path.unlink(missing_ok=True)
            for end in self._ends:
                os.close(end)
            self._ends = ()

    @property
    def speed(self):
        """What the host has set, as a constant of termios."""
        return termios.tcgetattr(self._ends[1])[5]

    def read(self):
        poll = select.poll()
        for end in self._ends[:1]:
            poll.register(end, select.POLLIN)
        poll.poll(1000 * _POLL_S)
        with self._lock, suppress(BlockingIOError, IndexError):
            data = os.read(self._ends[0], 1 << 16)
            self.received += data
            return data
        return b""

    def write(self, data):
        """As on a wire, what nobody reads is lost."""
        deadline = time.monotonic() + 1
        while data and time.monotonic() < deadline:
            with self._lock, suppress(BlockingIOError):
                data = data[os.write(self._ends[0], data) :] if self._ends else b""
            if data:
                time.sleep(_POLL_S)


class BoardStandIn:
    """`flashed=False` gives a board with nothing to boot. An Ethos-U85 makes it an MPS4.

    Its drive leaves the USB at each reboot. With `automount`, the host mounts it whenever it appears.
    """

    def __init__(
        self,
        folder,
        npu=U55,
        *,
        flashed=True,
        name=None,
        key_s=0.05,
        pause_s=0.2,
        automount=True,
        autorun=True,
    ):
        self.folder, self.npu = Path(folder), npu
        self.is_mps4 = npu.family == "u85"
        self.name = name or ("mps4-a" if self.is_mps4 else "mps3-a")
        self.system = MPS4_FI101 if self.is_mps4 else MPS3_AN552
        self.uart = Port(self.folder / "usb-if01-port0")
        self.mcc = Port(self.folder / "usb-if00-port0")
        self.card = Card(self.folder)
        self.drive = self.card.mount_point
        self.image_list = self.drive / "MB" / ("HBI0376B/FI101" if self.is_mps4 else "HBI0309C/AN552")
        self.image_list /= "images.txt"
        self.power_cycle = self._request_command("power")
        self.flash = [*self._request_command("load"), "{bin}"]
        """Commands for the lab file: a power switch, and a debugger that loads and starts a binary."""

        self.machine = None
        self.on_start = lambda machine: None
        """Called with each new Machine."""

        self.commands, self.destructive, self.keys_while_booting = [], [], bytearray()
        self.dropped_keys = self.power_cycles = 0
        self.reboots_while_mounted = 0
        """Each of them may spoil a real card."""

        self.reset_kills_ddr = self.is_mps4
        """Until the next boot, which alone sets DDR up. `machine.reset()` obeys it from the next start."""

        self.reboot_needs_autorun = False
        """An MPS4's logs show that it does not. For the MPS3 there is no log."""

        self.ddr_is_seated = True
        """If not, no boot finds any."""

        self.silence_s = 0.1
        """Of an MPS4 after "Board rebooting...". A real one's is up to 5 s."""

        self.ports_vanish = False
        """While it reboots or has no power."""

        self.console = None
        """Other software: a function from the bytes that UART0 takes to those that it sends."""

        self.other_software = None
        """A banner and a `console`, which start in place of nothing when the board has loaded no image."""

        self.prompt = "Cmd> "
        self._automount, self._autorun = automount, autorun
        self._ram, self._ddr_works = None, True
        self._key_s, self._pause_s, self._flashed = key_s, pause_s, flashed
        self._hung_until = self._memory = None
        self._configured, self._paused = True, False
        self._line = bytearray()
        self._input_was_empty = self._last_key = 0.0
        self._stopping, self._cpu = threading.Event(), threading.RLock()
        self._threads, self._failures = [], []

    def __enter__(self):
        self._fill_drive()
        if self._flashed:
            self.install(flashed_image("MPS4" if self.is_mps4 else "MPS3"))
        self.card.plug(automount=self._automount)
        self._plug()
        for serve in (self._serve_uart, self._serve_mcc):
            self._threads.append(threading.Thread(target=self._keep_serving, args=(serve,), daemon=True))
            self._threads[-1].start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        for thread in self._threads:
            thread.join(30)
        self._unplug()
        if self._failures:
            raise self._failures[0]

    def keys(self, **changes):
        """Its entry in a lab file. A key that is set to None is left out."""
        platform = f"corstone-{320 if self.is_mps4 else 300}-{self.npu.family}-{self.npu.macs}"
        keys = {
            "platform": {"ethos-u55-128": "corstone-300", "ethos-u85-256": "corstone-320"}.get(
                self.npu.name, platform
            ),
            "engine": "board",
            "serial": str(self.uart.path),
            "mcc": str(self.mcc.path),
            "drive": str(self.drive),
        }
        return {key: value for key, value in (keys | changes).items() if value is not None}

    def write_lab(self, **changes):
        return write_lab(self.folder / "lab.toml", {self.name: self.keys(**changes)})

    def install(self, binary):
        """As if someone had put that on the drive and rebooted."""
        placement = "IMAGE0PORT: 2\nIMAGE0ADDRESS: 0x11000000\nIMAGE0UPDATE: RAM"
        placement = placement if self.is_mps4 else "IMAGE0ADDRESS: 0x00000000 ; ITCM\nIMAGE0UPDATE: AUTO"
        text = f"TITLE: old\n[IMAGES]\nTOTALIMAGES: 1\n{placement}\nIMAGE0FILE: \\SOFTWARE\\old.bin\n"
        (self.card.top / "SOFTWARE" / "old.bin").write_bytes(binary)
        self._list_on_card.write_text(text, newline="\r\n")
        self._ram, self._ddr_works = None, self.ddr_is_seated
        self._load_images()
        self._start()

    def hang(self, until="RESET"):
        """Silent until a "RESET", a "REBOOT" or "power". In the last case the MCC hangs too."""
        with self._cpu:
            self._hung_until, self.machine = until, None

    def unmount(self):
        """Until USB_ON."""
        self.card.unplug()

    def press_reset(self):
        """As the button or a watchdog. Memory keeps its contents, if it works."""
        with self._cpu:
            self._hung_until = None if self._hung_until == "RESET" else self._hung_until
            self._ddr_works &= not self.reset_kills_ddr
            self._start()

    def switch_off(self):
        self.hang("power")
        self._unplug()

    def press_reboot(self):
        """Returns as soon as a key would cancel the boot."""
        (self.folder / "button").touch()
        deadline = time.monotonic() + 10
        while not self._paused:
            assert time.monotonic() < deadline
            time.sleep(_POLL_S)

    def _request_command(self, request):
        """It leaves a file, and waits until the board has taken that."""
        script = (
            "import os, sys, time\n"
            "with open(sys.argv[1] + '~', 'w') as file: file.write(sys.argv[-1])\n"
            "os.rename(sys.argv[1] + '~', sys.argv[1])\n"
            "deadline = time.monotonic() + 20\n"
            "while os.path.exists(sys.argv[1]) and time.monotonic() < deadline: time.sleep(0.01)"
        )
        return [sys.executable, "-I", "-S", "-c", script, str(self.folder / request)]

    @property
    def _list_on_card(self):
        return self.card.top / self.image_list.relative_to(self.drive)

    def _fill_drive(self):
        self.card.insert()
        design = self._list_on_card.parent
        design.mkdir(parents=True)
        (self.card.top / "SOFTWARE").mkdir()
        config = f"[CONFIGURATION]\nAUTORUN: {str(self._autorun).upper()}  ;at power-on\nUARTMODE: 0\n"
        (self.card.top / "config.txt").write_text(config, newline="\r\n")
        (design / "note.txt").write_bytes(b"[FPGAS]\r\nTOTALFPGAS: 1\r\n")
        board = (
            f"BOARD: {design.parent.name}\n[APPLICATION NOTE]\nAPPFILE: {design.name}\\note.txt ;Corstone\n"
        )
        (design.parent / "board.txt").write_text(board, newline="\r\n")
        self._list_on_card.write_bytes(USERS_IMAGE_LIST)

    def _plug(self):
        self.uart.plug()
        self.mcc.plug()

    def _unplug(self):
        self.uart.unplug()
        self.mcc.unplug()

    def _keep_serving(self, serve):
        try:
            while not self._stopping.is_set():
                serve()
        except BaseException as error:
            self._failures.append(error)

    def _serve_uart(self):
        data = self.uart.read()
        with self._cpu:
            if self.console and data:
                self.uart.write(self.console(data))
            elif self.machine:
                self.uart.write(self.machine.feed(data))

    def _start(self):
        with self._cpu:
            self.machine = None
            if not self._configured or self._hung_until:
                return
            if self._memory:
                self.console = None
                machine = Machine(self._memory, self.system, self.npu, ddr_works=self._ddr_works)
                if self._ram:
                    machine.memory.update(self._ram)
                    machine.reset()
                self._ram = {name: machine.memory[name] for name in ("sram", "ddr")}
                machine.ddr_works &= not self.reset_kills_ddr
                self.machine = machine
                self.on_start(machine)
                self.uart.write(machine.feed(b""))
            elif self.other_software:
                banner, self.console = self.other_software
                self.uart.write(banner)

    def _serve_mcc(self):
        if (request := self.folder / "load").exists():
            self._memory = Path(request.read_text()).read_bytes()
            self._start()
            request.unlink()
        if (request := self.folder / "power").exists():
            self.power_cycles += 1
            self._hung_until = None
            self._go_down()
            request.unlink()
            self._restart_mcc(powers_up=self._has_autorun())
        if (request := self.folder / "button").exists():
            request.unlink()
            self._reboot()
        for key in self._keys():
            if self._hung_until != "power":
                self._take_key(key)

    def _keys(self):
        """Those that come too fast are dropped, but never because this thread was late to look."""
        before = time.monotonic()
        data, kept = self.mcc.read(), bytearray()
        for key in data:
            arrival = max(self._input_was_empty, self._last_key + self._key_s)
            if arrival <= time.monotonic():
                self._last_key = arrival
                kept.append(key)
            else:
                self.dropped_keys += 1
        self._input_was_empty = before
        return kept

    def _take_key(self, key):
        if key not in b"\r\n":
            self._line.append(key)
            self.mcc.write(bytes([key]))
            return
        line, self._line = self._line.decode("latin-1").strip().upper(), bytearray()
        self._print("")
        if line:
            self.commands.append(line)
        if line == "REBOOT" and self.prompt == "Cmd> ":
            self._hung_until = None
            self._reboot()
            return
        self._execute(line)
        self.mcc.write(self.prompt.encode())

    def _execute(self, line):
        if self.prompt != "Cmd> " and line:
            if line == "EXIT":
                self.prompt = "Cmd> "
            else:
                self._print("Command error")
        elif line == "RESET":
            self.press_reset()
        elif line == "USB_ON":
            self._print("Enabling debug USB...")
            self.card.plug(automount=self._automount)
        elif line.partition(" ")[0] in _DESTRUCTIVE:
            self.destructive.append(line)
        elif line:
            self._print("Command error")

    def _print(self, *lines):
        self.mcc.write("".join(f"{line}\r\n" for line in lines).encode())

    def _go_down(self):
        with self._cpu:
            self.machine = self.console = self._memory = self._ram = None
            self._configured = False
        self.reboots_while_mounted += self.card.unplug()
        if self.ports_vanish:
            self._unplug()
            self._stopping.wait(self._pause_s)
        self._plug()

    def _pass_time(self, seconds):
        """Whether a key came."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._stopping.is_set():
            if keys := self.mcc.read():
                self.keys_while_booting += keys
                if self._paused:
                    return True
        return False

    def _has_autorun(self):
        return b"AUTORUN: TRUE" in self._on_drive("config.txt").read_bytes()

    def _reboot(self):
        """From standby it only powers up."""
        if not self._configured:
            self.reboots_while_mounted += self.card.unplug()
            self._power_up()
            self._end_boot()
            return
        self._print("Rebooting...")
        if self.is_mps4:
            self._print("Disabling debug USB...", "Board rebooting...")
        self._go_down()
        powers_up = self._has_autorun() or not self.reboot_needs_autorun
        self._restart_mcc(powers_up=powers_up, silence_s=self.silence_s if self.is_mps4 else 0)

    def _restart_mcc(self, *, powers_up, silence_s=0):
        """A key that comes in the silence waits in the UART, and is found in the pause."""
        self.prompt, self._line = "Cmd> ", bytearray()
        banner = ("ARM V2M-MPS3 Boot loader v1.0.0", "Press Enter to stop auto boot...")
        self._paused = bool(silence_s)
        cancelled = self._pass_time(silence_s)
        self._print(*(("", "ARM V2M-MPS4 Firmware v2.1.3") if self.is_mps4 else banner))
        self._paused = True
        cancelled = cancelled or self._pass_time(self._pause_s)
        self._paused = False
        if powers_up and not cancelled:
            self._power_up()
        self._end_boot()

    def _power_up(self):
        self._print("Powering up system...", "ERROR: File not found \\MB\\mbb_v141.ebf")
        self._print("Configuring FPGA from file", "Address: 0x00000000\rAddress: 0x00020000")
        self._pass_time(0.05)
        self._print("FPGA configuration complete.")
        self._configured, self._ddr_works = True, self.ddr_is_seated
        self._load_images()
        if not self.is_mps4:
            self._print("ERROR: The SMSC9220 bus is in 16-bit mode.")
        elif self.ddr_is_seated:
            self._print("DDR memory test at 0x70000000: PASSED")
        else:
            self._print("ERROR: reading DDR SPD EEPROM (FF:FF:FF:FF)")
        self._print("Releasing CB_nRST")
        self._start()
        self._print("Clearing SCC CPUWAIT" if self.is_mps4 else "Enabling debug USB.")

    def _end_boot(self):
        self.card.plug(automount=self._automount)
        self.mcc.write(b"\r\nCmd> ")

    def _load_images(self):
        self._memory = None
        self._print(f"Reading images file \\{self.image_list.relative_to(self.drive)}".replace("/", "\\"))
        try:
            for file, place in self._parse_image_list():
                if place != ((2, 0x1100_0000, "RAM") if self.is_mps4 else (None, 0, "AUTO")):
                    raise ValueError(f"the CPU does not start from {place}")
                binary = self._on_drive(file).read_bytes()
                if len(binary) > self.system.memories["boot"][1]:
                    raise ValueError(f"{file} is too large")
                self._memory = binary
                self._print(f"Image loaded from {file}")
        except (ValueError, KeyError, OSError) as error:
            self._print(f"ERROR: {error!r}")

    def _parse_image_list(self):
        *lines, rest = (
            self._on_drive(str(self.image_list.relative_to(self.drive))).read_bytes().split(b"\r\n")
        )
        if rest or any(b"\n" in line for line in lines):
            raise ValueError("a line does not end in CRLF")
        lines = filter(None, (line.decode("ascii").partition(";")[0].strip() for line in lines))
        title, section, *rest = lines
        if not title.startswith("TITLE:") or section != "[IMAGES]":
            raise ValueError("no TITLE or no [IMAGES]")
        values = dict(line.split(": ") for line in rest)
        images = []
        for index in range(int(values.pop("TOTALIMAGES"))):
            port = int(values.pop(f"IMAGE{index}PORT")) if self.is_mps4 else None
            address, update = int(values.pop(f"IMAGE{index}ADDRESS"), 16), values.pop(f"IMAGE{index}UPDATE")
            file = values.pop(f"IMAGE{index}FILE")
            if not re.fullmatch(r"\\SOFTWARE\\\w{1,8}\.\w{1,3}", file):
                raise ValueError(f"{file} is no 8.3 name in SOFTWARE")
            images.append((file, (port, address, update)))
        if values:
            raise ValueError(f"unknown keys {list(values)}")
        return images

    def _on_drive(self, text):
        """FAT knows no letter case."""
        path = self.card.top
        for part in filter(None, re.split(r"[\\/]", text)):
            (path,) = (child for child in path.iterdir() if child.name.upper() == part.upper())
        return path
