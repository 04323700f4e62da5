"""What the tests of QEMU and of the FVP share."""

import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from hilt.targets.monitor.monitor import NpuJob


def write_lab(folder, platform, engine, **keys):
    """A lab file with one device, "sim"."""
    keys = {"platform": platform, "engine": engine, **keys}
    path = folder / "lab.toml"
    path.write_text("[devices.sim]\n" + "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys))
    return path


def copy_job(monitor, system):
    """Loads a stream whose one DMA copies 256 bytes from the start of DDR to the start of SRAM."""
    words = [0x0000_0130, 0x0001_0131, 0x4030, 0, 0x4031, 0, 0x4032, 256, 0x0010, 0xFFFF_0000]
    stream = np.array(words, "<u4").tobytes()
    monitor.write(system.ddr.base + 256, stream)
    return NpuJob(system.ddr.base + 256, len(stream), 2, 0b0011, (system.ddr.base, system.sram.base))


def assert_copies(monitor, system):
    """All 256 byte values go over the link, through the NPU and back."""
    monitor.write(system.ddr.base, bytes(range(256)))
    monitor.fill(system.sram.base, 256, 0)
    counts = monitor.run(copy_job(monitor, system), 30)
    assert monitor.read(system.sram.base, 256) == bytes(range(256))
    return counts


def _processes():
    """The parent of each process that is not a zombie."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(stat.parent.name)] = int(parent)
    return parents


def descendants(pid):
    parents, found = _processes(), [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return set(found[1:])


def survivors(pids, wait_s=0):
    deadline = time.monotonic() + wait_s
    while (left := set(pids) & set(_processes())) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left
