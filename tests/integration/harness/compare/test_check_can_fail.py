"""Faults put into what the Ethos-U model really executes, after Vela and out of the references' sight."""

import re
import struct
from dataclasses import replace

import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0

from hilt.harness import Mismatch, Tolerance, connect
from hilt.passes.base.errors import ToolError
from hilt.targets.ethosu import engine as ethosu_engine
from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.payload import parse_payload
from support.small_models import conv, sample, two_heads

ANYTHING_GOES = Tolerance(max_steps=255, min_sqnr_db=-100)


@pytest.fixture
def target():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture
def tamper(monkeypatch):
    """Have `change` rewrite each compiled program on its way to the device."""
    compile_segment = ethosu_engine.compile_segment

    def install(change):
        monkeypatch.setattr(ethosu_engine, "compile_segment", lambda *args: change(compile_segment(*args)))

    return install


def commands(compiled, *names):
    return [
        each
        for each in read_commands(parse_payload(compiled.payload).stream, compiled.npu)
        if each.name in names
    ]


@pytest.mark.parametrize("model", [conv, two_heads])
def test_untouched_programs_pass(target, tamper, model):
    tamper(lambda compiled: compiled)
    assert target.check(model(), sample()).max_steps == 0


def test_flipped_weight_byte(target, tamper):
    def flip(compiled):
        constants = bytearray(compiled.constants)
        # The encoded weights end the constants; the biases and scales come before them.
        (length,) = (command.value for command in commands(compiled, "NPU_SET_WEIGHT_LENGTH"))
        constants[len(constants) - length + int(length * fraction)] ^= 0xFF
        return replace(compiled, constants=bytes(constants))

    tamper(flip)
    mismatches = []
    for fraction in (0.2, 0.3, 0.4, 0.5, 0.6):  # noqa: B007  (`flip` reads it)
        # The weights are compressed, so a flip either changes their values or breaks their decoding.
        with pytest.raises((Mismatch, ToolError)) as caught:
            target.check(conv(), sample())
        mismatches += [caught] * (caught.type is Mismatch)
    assert mismatches
    for caught in mismatches:
        caught.match("output 'y' on corstone-300:model differs from the TOSA reference model")
        caught.match(r"blame: device or compiler \(the lowered graph agrees with the source: \d\d\.\d dB\)")


def test_swapped_outputs(target, tamper):
    tamper(lambda compiled: replace(compiled, outputs=compiled.outputs[::-1]))
    with pytest.raises(Mismatch, match="'boxes' holds the values of 'scores': are the outputs swapped"):
        target.check(two_heads(), sample())


def stop_before(index):
    def change(compiled):
        payload = bytearray(compiled.payload)
        stream_start = compiled.payload.index(parse_payload(compiled.payload).stream)
        operation = commands(compiled, "NPU_OP_CONV", "NPU_OP_POOL", "NPU_OP_ELEMENTWISE")[index]
        struct.pack_into("<HH", payload, stream_start + operation.offset, cmd0.NPU_OP_STOP.value, 0xFFFF)
        return replace(compiled, payload=bytes(payload))

    return change


def read_second_output_from_elsewhere(compiled):
    first, second = compiled.outputs
    moved = replace(second, offset=compiled.arena_size)
    return replace(compiled, outputs=(first, moved), arena_size=compiled.arena_size + second.size)


@pytest.mark.parametrize(
    ("change", "unwritten"),
    [(stop_before(0), ["boxes", "scores"]), (read_second_output_from_elsewhere, ["scores"])],
)
def test_output_that_the_stream_never_writes(target, tamper, change, unwritten):
    tamper(change)
    with pytest.raises(Mismatch, match="left 160 of 160 values untouched") as caught:
        target.check(two_heads(), sample(), tolerance=ANYTHING_GOES)
    assert re.findall(r"output '(\w+)' not written on corstone-300:model", str(caught.value)) == unwritten
    with pytest.raises(Mismatch, match="not written"):
        target.run(two_heads(), sample())


def test_stream_that_stops_one_operation_short(target, tamper):
    """The output's memory may have held an earlier layer, so it is its values that give this away."""
    tamper(stop_before(-1))
    with pytest.raises(Mismatch, match="blame: device or compiler"):
        target.check(two_heads(), sample())
