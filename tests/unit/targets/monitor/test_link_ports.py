"""Opening ports: exclusively, unchanged bytes, and clear refusals."""

import os
import re
import socket
import subprocess
import sys
import tty

import pytest
import serial

from hilt.targets.errors import DeviceError
from hilt.targets.lab.remote.agent import ports as agents_ports
from hilt.targets.monitor.monitor import Monitor
from hilt.targets.monitor.ports import open_port
from stand_ins.ser2net import ser2net
from support.open_files import many_open_files

EVERY_BYTE = bytes(range(256))


@pytest.fixture
def terminal():
    far, near = os.openpty()
    tty.setraw(near)
    yield far, os.ttyname(near)
    os.close(far)
    os.close(near)


def read(port, size):
    data = b""
    for _ in range(2000):
        if len(data := data + port.read(max(1, port.in_waiting))) >= size:
            break
    return data


def test_every_byte_passes_both_ways(terminal):
    far, path = terminal
    with open_port(path) as port:
        os.write(far, EVERY_BYTE)
        assert read(port, 256) == EVERY_BYTE
        port.write(EVERY_BYTE)
        assert os.read(far, 1000) == EVERY_BYTE


def test_the_agents_port_works_with_many_files_open(terminal):
    far, path = terminal
    with many_open_files():
        number = agents_ports.open_port(path, 0.005)
        try:
            agents_ports.write(number, b"out")
            os.write(far, b"in")
            assert (os.read(far, 9), agents_ports.read(number, 5)) == (b"out", b"in")
        finally:
            agents_ports.close(number)


def test_a_port_that_takes_no_more_times_out_with_many_files_open(terminal):
    with many_open_files(), open_port(terminal[1]) as port:
        port.write_timeout = 0.05
        with pytest.raises(serial.SerialTimeoutException):
            port.write(bytes(1 << 20))


def test_a_locked_port_is_busy_and_keeps_its_bytes(terminal):
    far, path = terminal
    with open_port(path) as holder:
        os.write(far, b"mine")
        with pytest.raises(DeviceError, match=f"{path} is busy"):
            open_port(path)
        assert read(holder, 4) == b"mine"
    open_port(path).close()


def test_a_port_that_a_plain_program_holds_is_busy_and_keeps_its_bytes(terminal, tmp_path):
    far, path = terminal
    (alias := tmp_path / "by id").symlink_to(path)
    script = (
        f"import os; d = os.open({path!r}, os.O_NOCTTY); print(flush=True); input(); print(os.read(d, 9))"
    )
    holder = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        holder.stdout.readline()
        os.write(far, b"mine")
        with pytest.raises(DeviceError, match=f"{re.escape(str(alias))} is busy: process {holder.pid}"):
            open_port(str(alias))
        assert holder.communicate(b"\n", timeout=20)[0] == b"b'mine'\n"
    finally:
        holder.kill()
        holder.wait()


def test_a_port_that_ser2net_has_given_away_is_busy(terminal, tmp_path):
    far, path = terminal
    with ser2net(tmp_path, "socket", path) as (url,), open_port(url) as holder:
        holder.write(b"x")
        assert os.read(far, 1) == b"x"
        with pytest.raises(DeviceError, match=f"{url} is busy"), open_port(url) as port:
            Monitor(port, "board").greet(10)


def test_a_peer_that_hangs_up_is_a_device_error():
    with socket.create_server(("127.0.0.1", 0)) as server:
        monitor = Monitor(open_port(f"socket://127.0.0.1:{server.getsockname()[1]}"), "board")
        server.accept()[0].close()
        with pytest.raises(DeviceError, match="lost the port socket://"):
            monitor.greet(10)
        monitor.close()
        with pytest.raises(DeviceError, match="is closed"):
            monitor.greet(10)


@pytest.mark.parametrize("url", ["{}/missing", "{}", "carrier://pigeon", "socket://127.0.0.1:port"])
def test_what_is_no_port_is_refused_by_name(tmp_path, url):
    url = url.format(tmp_path)
    with pytest.raises(DeviceError, match=re.escape(url)):
        open_port(url)
