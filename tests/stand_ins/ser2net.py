"""A real ser2net on loopback, in front of ptys."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

_ACCEPTERS = {"socket": "tcp", "rfc2217": "telnet(rfc2217),tcp"}


@contextmanager
def ser2net(folder, scheme, *devices):
    """Yields a URL for each device. `scheme` is "socket" or "rfc2217"."""
    program = shutil.which("ser2net") or shutil.which("ser2net", path="/usr/sbin")
    if program is None:
        pytest.skip("ser2net is not installed")
    with ExitStack() as probes:
        ports = [
            probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in devices
        ]
    configuration = folder / "ser2net.yaml"
    configuration.write_text(
        "".join(
            f"connection: &port{port}\n"
            f"  accepter: {_ACCEPTERS[scheme]},127.0.0.1,{port}\n"
            f"  connector: serialdev(nouucplock),{device},115200n81,local\n"
            "  options:\n"
            "    chardelay: false\n"
            for port, device in zip(ports, devices, strict=True)
        )
    )
    log = folder / "ser2net.log"
    with log.open("wb") as output:
        command = [program, "-d", "-c", configuration, "-P", folder / "ser2net.pid"]
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 10
        while not all(map(_is_listening, ports)):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        # A pty has no modem lines, so ser2net cannot confirm DTR and RTS, which pyserial would wait for.
        options = "?ign_set_control" if scheme == "rfc2217" else ""
        yield [f"{scheme}://127.0.0.1:{port}{options}" for port in ports]
    finally:
        server.kill()
        server.wait(10)


def _is_listening(port):
    """Connecting to find out would leave the device busy for a moment."""
    return f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
