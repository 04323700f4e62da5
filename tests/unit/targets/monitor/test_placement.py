import struct
from dataclasses import replace
from itertools import pairwise

import pytest

from hilt.harness import UnsupportedModel
from hilt.targets.ethosu.compiled import Compiled
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import parse_payload
from hilt.targets.monitor.placement import place
from hilt.targets.platforms.corstone.systems import CORSTONE_300

STOP = struct.pack("<I", 0xFFFF0000)


def payload(config=0x10003008, identifier=0x10066001):
    return b"COP1" + struct.pack("<IIII", 1, config, identifier, 2 | 1 << 16) + STOP


def compiled(constants=1001, arena=3003, fast_arena=505, mode="Shared_Sram"):
    return Compiled(
        Npu("u65", 256), payload(), b"\7" * constants, arena, fast_arena, (), (), memory_mode=mode
    )


def bank_of(address):
    banks = (CORSTONE_300.sram, CORSTONE_300.ddr)
    return next(bank.name for bank in banks if bank.base <= address < bank.base + bank.size)


# As in Arm's CMSIS-Ethos-U integration guide.
@pytest.mark.parametrize(
    ("mode", "banks", "qconfig", "selectors"),
    [
        ("Sram_Only", ["SRAM", "SRAM"], 1, [1, 0]),
        ("Shared_Sram", ["DDR", "SRAM"], 2, [3, 0]),
        ("Dedicated_Sram", ["DDR", "DDR", "SRAM"], 2, [3, 2, 1]),
    ],
)
def test_each_mode_has_its_banks_and_ports(mode, banks, qconfig, selectors):
    placement = place(compiled(mode=mode), CORSTONE_300.banks, "target")
    job = placement.job
    assert [bank_of(base) for base in job.bases[: len(banks)]] == banks
    assert (bank_of(job.stream_address), job.qconfig) == (banks[0], qconfig)
    assert [job.regioncfg >> 2 * region & 3 for region in range(len(selectors))] == selectors
    spans = sorted(zip((job.stream_address, *job.bases), (4, 1001, 3003, 505), strict=True))
    assert all(start % 32 == 0 for start, _ in spans)
    assert all(start + size <= following for (start, size), (following, _) in pairwise(spans))
    assert placement.image[job.bases[0] - placement.image_address :] == b"\7" * 1001


def test_what_does_not_fit_is_refused_with_the_numbers():
    model = compiled(constants=1_000_000, arena=1_500_000)
    place(model, CORSTONE_300.banks, "target")
    numbers = (
        r"needs 2,500,096 bytes of SRAM \(program 1,000,064, arena 1,500,000\), and the system has 2,097,152"
    )
    with pytest.raises(UnsupportedModel, match=numbers):
        place(replace(model, memory_mode="Sram_Only"), CORSTONE_300.banks, "target")


@pytest.mark.parametrize(
    ("wanted", "found", "reason"),
    [
        ((0x1807, 0x10066001), (0x1807, 0x10104201), None),
        ((0x20000118, 0x20007000), (0x20000118, 0x20007001), None),
        ((0x1807, 0x10066001), (0x3008, 0x10104201), "for an ethos-u55-128, but it has an ethos-u55-256"),
        ((0x3008, 0x10066001), (0x10003008, 0x10066001), "but it has an ethos-u65-256"),
        ((0x1807, 0x10066001), (0, 0), "it has no Ethos-U"),
        ((0x1807, 0x10266001), (0x1807, 0x10104201), "ID 0x10266001"),
        ((0x20000118, 0x20007000), (0x20000518, 0x20007001), "CONFIG 0x20000118"),
    ],
)
def test_a_stream_fits_the_npus_that_arms_driver_accepts(wanted, found, reason):
    misfit = parse_payload(payload(*wanted)).misfit(*found)
    assert misfit is None if reason is None else reason in misfit
