"""Faults put into what the Ethos-U model really executes, after Vela and out of the references' sight."""

import struct
from dataclasses import replace

import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0

from hilt.harness import Mismatch, Tolerance, connect
from hilt.targets.errors import ToolError
from hilt.targets.ethosu import model_engine
from hilt.targets.ethosu.model.stream import read_commands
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
    compile_program = model_engine.compile_program

    def install(change):
        monkeypatch.setattr(model_engine, "compile_program", lambda *args: change(compile_program(*args)))

    return install


def commands(compiled, name):
    return [each for each in read_commands(parse_payload(compiled.payload).stream) if each.name == name]


@pytest.mark.parametrize("model", [conv, two_heads])
def test_untouched_programs_pass(target, tamper, model):
    tamper(lambda compiled: compiled)
    assert target.check(model(), sample()).max_steps == 0


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7])
def test_flipped_weight_byte(target, tamper, fraction):
    def flip(compiled):
        constants = bytearray(compiled.constants)
        # The encoded weights end the constants; the biases and scales come before them.
        length = commands(compiled, "NPU_SET_WEIGHT_LENGTH")[0].value
        constants[len(constants) - length + int(length * fraction)] ^= 0xFF
        return replace(compiled, constants=bytes(constants))

    tamper(flip)
    # The weights are compressed, so a flip either changes their values or breaks their decoding.
    with pytest.raises((Mismatch, ToolError)) as caught:
        target.check(conv(), sample())
    if caught.type is Mismatch:
        caught.match("output 'y' on corstone-300:model differs from the TOSA reference model")
        caught.match(r"blame: device or compiler \(the lowered graph agrees with the source: \d\d\.\d dB\)")
    print(caught.type)


def test_swapped_outputs(target, tamper):
    tamper(lambda compiled: replace(compiled, outputs=compiled.outputs[::-1]))
    with pytest.raises(Mismatch, match="'boxes' holds the values of 'scores': are the outputs swapped"):
        target.check(two_heads(), sample())


@pytest.mark.parametrize("skipped", [0, 1])
def test_output_that_the_stream_never_writes(target, tamper, skipped):
    def skip_a_convolution(compiled):
        payload = bytearray(compiled.payload)
        stream_start = compiled.payload.index(parse_payload(compiled.payload).stream)
        at = stream_start + commands(compiled, "NPU_OP_CONV")[skipped].offset
        struct.pack_into("<HH", payload, at, cmd0.NPU_OP_KERNEL_WAIT.value, 0)
        return replace(compiled, payload=bytes(payload))

    tamper(skip_a_convolution)
    message = r"^output '(boxes|scores)' not written on corstone-300:model: .* 160 values untouched"
    with pytest.raises(Mismatch, match=message):
        target.check(two_heads(), sample(), tolerance=ANYTHING_GOES)
    with pytest.raises(Mismatch, match=message):
        target.run(two_heads(), sample())
