"""Streams, inputs and outputs that Arm and vendors publish, or that were recorded on a real FVP."""

import numpy as np
import pytest

from hilt.passes.base.errors import InputError
from hilt.passes.frontends.load import load
from hilt.targets.ethosu.model import CommandStream, Memory
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import parse_payload
from support.targets import model_of

VECTORS = [
    "kws_cnn_small-u55-32",
    "kws_cnn_small-u55-128",
    "kws_cnn_small-u55-256",
    "kws_cnn_small-u65-256",
    "kws_cnn_small-u65-512",
    "kws_dnn_medium-u55-128",
    "kws_ds_cnn_large_clustered-u55-128",
    "kws_ds_cnn_large_clustered-u65-512",
    "kws_cnn_small-u85-256-alif",
]


def run_vector(folder, npu):
    program = load(folder / "model.tflite").segment
    (port,) = program.inputs
    data = np.fromfile(folder / "input.bin", port.device_dtype).reshape(port.shape)
    return model_of(npu).run(program, [data])


@pytest.mark.parametrize("name", VECTORS)
def test_compiled_model(test_data, name):
    folder = test_data / "golden" / name
    family, macs = name.split("-")[1:3]
    execution = run_vector(folder, Npu(family, int(macs)))
    assert execution.outputs[0].tobytes() == (folder / "expected.bin").read_bytes()
    assert not execution.unwritten
    assert set(execution.metrics) == {"flash_bytes"}


def test_raw_stream(test_data):
    folder = test_data / "golden" / "raw_conv-u55-128"
    payload = parse_payload((folder / "payload.bin").read_bytes())
    assert (payload.npu, payload.stream) == (None, (folder / "stream.bin").read_bytes())
    memory = Memory({region: np.fromfile(folder / f"region{region}.bin", np.uint8) for region in (0, 1)})
    CommandStream(payload.stream, Npu("u55", 128)).run(memory)
    assert memory.regions[1][1024:1152].tobytes() == (folder / "expected.bin").read_bytes()


@pytest.mark.parametrize(
    ("name", "fast_arena_size"),
    [
        ("fvp_cnn_s", 11232),
        ("fvp_ds_cnn_s", 22048),
        ("fvp_vww2", 34640),
        ("hello_world", 32),
        ("tiny_cnn", 5120),
    ],
)
def test_raw_stream_of_a_u85(test_data, name, fast_arena_size):
    folder = test_data / "golden" / f"raw_{name}-u85-256"
    payload, expected = (
        parse_payload((folder / "payload.bin").read_bytes()),
        (folder / "expected.bin").read_bytes(),
    )
    regions = {region: np.fromfile(folder / f"region{region}.bin", np.uint8) for region in (0, 1)}
    memory = Memory(regions | {2: np.full(fast_arena_size, 0xA5, np.uint8)})
    CommandStream(payload.stream, payload.npu).run(memory)
    assert memory.regions[1][: len(expected)].tobytes() == expected
    assert memory.written[1][: len(expected)].all()


@pytest.mark.parametrize(
    ("name", "built_for", "cure"),
    [
        ("kws_cnn_small-u55-256", "ethos-u55-256", "corstone-300-u55-256"),
        ("kws_cnn_small-u65-512", "ethos-u65-512", "corstone-300-u65-512"),
        ("kws_cnn_small-u85-256-alif", "ethos-u85-256", "corstone-320-u85-256"),
    ],
)
def test_model_for_another_npu_is_refused(test_data, name, built_for, cure):
    with pytest.raises(InputError, match=f"{built_for}.*ethos-u55-128.*--target={cure}"):
        run_vector(test_data / "golden" / name, Npu("u55", 128))
