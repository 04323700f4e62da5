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
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

from hilt.targets.ethosu.npu import Npu
from support.corstone_maps import MPS3_AN552, MPS4_FI101
from support.firmware_images import flashed_image
from support.unicorn_machine import Machine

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


class _Port:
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

    def read(self):
        with suppress(OSError, IndexError):
            select.select(self._ends[:1], [], [], _POLL_S)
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
    """`flashed=False` gives a board with nothing to boot. An Ethos-U85 makes it an MPS4."""

    def __init__(self, folder, npu=U55, *, flashed=True, name=None, key_s=0.05, pause_s=0.2):
        self.folder, self.npu = Path(folder), npu
        self.is_mps4 = npu.family == "u85"
        self.name = name or ("mps4-a" if self.is_mps4 else "mps3-a")
        self.system = MPS4_FI101 if self.is_mps4 else MPS3_AN552
        self.uart = _Port(self.folder / "usb-if01-port0")
        self.mcc = _Port(self.folder / "usb-if00-port0")
        self.drive = self.folder / "the drive"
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
        self.ports_vanish = False
        """While it reboots or has no power."""

        self.console = None
        """Other software: a function from the bytes that UART0 takes to those that it sends."""

        self.prompt = "Cmd> "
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
        (self.drive / "SOFTWARE" / "old.bin").write_bytes(binary)
        self.image_list.write_text(text, newline="\r\n")
        self._load_images()
        self._start()

    def hang(self, until="RESET"):
        """Silent until a "RESET", a "REBOOT" or "power". In the last case the MCC hangs too."""
        with self._cpu:
            self._hung_until, self.machine = until, None

    def unmount(self):
        """Until USB_ON."""
        self.drive.rename(self.folder / "card")
        self.drive.mkdir()

    def switch_off(self):
        self.hang("power")
        self._unplug()

    def press_reboot(self):
        """Returns during the pause in which a key cancels the boot."""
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

    def _fill_drive(self):
        design = self.image_list.parent
        design.mkdir(parents=True)
        (self.drive / "SOFTWARE").mkdir()
        (self.drive / "config.txt").write_bytes(b"[CONFIGURATION]\r\nAUTORUN: TRUE\r\nUARTMODE: 0\r\n")
        (design / "note.txt").write_bytes(b"[FPGAS]\r\nTOTALFPGAS: 1\r\n")
        board = (
            f"BOARD: {design.parent.name}\n[APPLICATION NOTE]\nAPPFILE: {design.name}\\note.txt ;Corstone\n"
        )
        (design.parent / "board.txt").write_text(board, newline="\r\n")
        self.image_list.write_bytes(USERS_IMAGE_LIST)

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
            if self._memory and self._configured and not self._hung_until:
                self.console = None
                self.machine = Machine(self._memory, self.system, self.npu)
                self.on_start(self.machine)
                self.uart.write(self.machine.feed(b""))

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
            self._boot()
        if (request := self.folder / "button").exists():
            request.unlink()
            self._go_down()
            self._boot()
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
            self._print("Rebooting...")
            self._hung_until = None
            self._go_down()
            self._boot()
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
            self._hung_until = None if self._hung_until == "RESET" else self._hung_until
            self._start()
        elif line == "USB_ON":
            self._print("Enabling debug USB...")
            if (card := self.folder / "card").exists():
                card.replace(self.drive)
        elif line.partition(" ")[0] in _DESTRUCTIVE:
            self.destructive.append(line)
        elif line:
            self._print("Command error")

    def _print(self, *lines):
        self.mcc.write("".join(f"{line}\r\n" for line in lines).encode())

    def _go_down(self):
        with self._cpu:
            self.machine = self.console = self._memory = None
            self._configured = False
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

    def _boot(self):
        self.prompt, self._line = "Cmd> ", bytearray()
        model = "MPS4" if self.is_mps4 else "MPS3"
        self._print(f"ARM V2M-{model} Boot loader v1.0.0", "Press Enter to stop auto boot...")
        self._paused = True
        cancelled = self._pass_time(self._pause_s)
        self._paused = False
        if not cancelled:
            self._print("Powering up system...", "ERROR: File not found \\MB\\mbb_v141.ebf")
            self._print("Configuring FPGA from file", "Address: 0x00000000\rAddress: 0x00020000")
            self._pass_time(0.05)
            self._print("FPGA configuration complete.")
            self._configured = True
            self._load_images()
            self._print("ERROR: The SMSC9220 bus is in 16-bit mode.", "Releasing CB_nRST")
            self._start()
            self._print("Clearing SCC CPUWAIT" if self.is_mps4 else "Enabling debug USB.")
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
        card = self.folder / "card"
        path = card if card.exists() else self.drive
        for part in filter(None, re.split(r"[\\/]", text)):
            (path,) = (child for child in path.iterdir() if child.name.upper() == part.upper())
        return path
