"""Convolutions whose weights Vela encoded: their order, and what is kept from one run to the next."""

import struct

import numpy as np
import pytest
from ethosu.vela.api import NpuAccelerator, NpuBlockTraversal, npu_encode_bias, npu_encode_weights
from numpy.lib.stride_tricks import sliding_window_view

from hilt.passes.base.lru import Lru
from hilt.targets.ethosu.model import CommandStream, Memory, feature_map, run_stream
from hilt.targets.ethosu.model.u55 import weight_order
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import StreamError
from support.command_streams import STOP, assemble

U55 = Npu("u55", 128)
BLOCK = 16


class Layer:
    """Input in region 0, int32 results in 1, weights in 2 and scales in 3. `shape` is the kernel's, OHWI."""

    def __init__(self, shape, largest=127, *, depthwise=False, part_kernel=False, stride=1):
        self.rng = np.random.default_rng(0)
        self.shape, self.largest, self.stride = shape, largest, stride
        self.depthwise, self.part_kernel = depthwise, part_kernel
        outputs, height, width, inputs = shape
        depth = outputs if depthwise else inputs
        self.x = self.rng.integers(-128, 128, (4 * stride + height, 6 * stride + width, depth), np.int8)
        self.draw_weights()
        self.draw_bias()

    def draw_weights(self):
        self.kernel = self.rng.integers(-self.largest, self.largest + 1, self.shape, np.int16)
        order = NpuBlockTraversal.PART_KERNEL_FIRST if self.part_kernel else NpuBlockTraversal.DEPTH_FIRST
        npu = NpuAccelerator.Ethos_U55_128
        encoded = npu_encode_weights(npu, self.kernel, (1, 1), 8, BLOCK, self.depthwise, order)
        # Padded to one length, so that other weights fit the same stream.
        self.encoded = bytes(encoded).ljust(16 * (self.kernel.size + 256), b"\xff")

    def draw_bias(self):
        self.bias = self.rng.integers(-9999, 9999, self.shape[0])

    def stream(self):
        outputs, height, width, _ = self.shape
        tiles = ("WIDTH0", "HEIGHT0", "HEIGHT1")
        registers = {f"{name}_{tile}_M1": 99 for name in ("IFM", "OFM") for tile in tiles}
        registers |= {"IFM_PRECISION": 1, "IFM_DEPTH_M1": self.x.shape[2] - 1}
        registers |= {"IFM_STRIDE_Y": self.x.strides[0], "IFM_STRIDE_X": self.x.strides[1]}
        registers |= {"OFM_REGION": 1, "OFM_PRECISION": 5, "OFM_BLK_DEPTH_M1": BLOCK - 1}
        registers |= {"OFM_HEIGHT_M1": 4, "OFM_WIDTH_M1": 6, "OFM_DEPTH_M1": outputs - 1}
        registers |= {"OFM_STRIDE_Y": 28 * outputs, "OFM_STRIDE_X": 4 * outputs}
        registers |= {"KERNEL_HEIGHT_M1": height - 1, "KERNEL_WIDTH_M1": width - 1}
        registers |= {"KERNEL_STRIDE": 3 * (self.stride - 1) | self.part_kernel << 2}
        registers |= {"WEIGHT_REGION": 2, "WEIGHT_LENGTH": len(self.encoded)}
        registers |= {"SCALE_REGION": 3, "SCALE_LENGTH": 10 * outputs}
        return assemble("DEPTHWISE" if self.depthwise else "CONV", **registers)

    def memory(self):
        scales = b"".join(npu_encode_bias(bias, 1, 0) for bias in self.bias)
        regions = [self.x.tobytes(), bytearray(5 * 7 * 4 * self.shape[0]), self.encoded, scales]
        return Memory({number: np.frombuffer(data, np.uint8) for number, data in enumerate(regions)})

    def check(self, run):
        memory = self.memory()
        run(memory)
        windows = sliding_window_view(self.x.astype(np.int64), self.shape[1:3], (0, 1))
        formula = "hwoyx,oyxi->hwo" if self.depthwise else "hwiyx,oyxi->hwo"
        expected = np.einsum(formula, windows[:: self.stride, :: self.stride], self.kernel) + self.bias
        np.testing.assert_array_equal(memory.regions[1].view("<i4").reshape(expected.shape), expected)


def keep_streams(monkeypatch, most_bytes):
    monkeypatch.setattr("hilt.targets.ethosu.model.stream._streams", Lru(8, most_bytes))


@pytest.fixture
def decodings(monkeypatch):
    calls, decompress = [], weight_order.decompress
    monkeypatch.setattr(weight_order, "decompress", lambda stream: calls.append(stream) or decompress(stream))
    keep_streams(monkeypatch, 1 << 20)
    return calls


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("largest", [127, 255])
@pytest.mark.parametrize("shape", [(3, 1, 2, 5), (37, 3, 2, 70), (35, 9, 11, 67)])
@pytest.mark.parametrize("order", ["depth", "part_kernel", "depthwise"])
def test_whole_and_partial_blocks(order, shape, largest, stride, monkeypatch):
    monkeypatch.setattr(feature_map, "BAND_VALUES", 2 * 7 * shape[0])  # bands of 2, 2 and 1 rows
    shape = (*shape[:3], 1) if order == "depthwise" else shape
    flags = {} if order == "depth" else {order: True}
    layer = Layer(shape, largest, stride=stride, **flags)
    layer.check(CommandStream(layer.stream(), U55).run)


def test_weights_are_decoded_once_until_they_change(decodings):
    layer = Layer((5, 3, 2, 4))
    stream = CommandStream(layer.stream().removesuffix(STOP) + layer.stream(), U55)
    layer.check(stream.run)
    size = stream.nbytes
    layer.draw_bias()
    layer.check(stream.run)
    assert len(decodings) == 1
    layer.draw_weights()
    layer.check(stream.run)
    assert (len(decodings), stream.nbytes) == (2, size)


@pytest.mark.parametrize(("room", "expected"), [(2, 2), (1, 3), (0, 3)])
def test_kept_streams_are_bounded_by_size(decodings, monkeypatch, room, expected):
    layer = Layer((5, 3, 2, 4))
    first, second = (struct.pack("<HH", 1, number) + layer.stream() for number in range(2))
    keep_streams(monkeypatch, room * (CommandStream(first, U55).nbytes + 7000))
    for stream in (first, second, first, first):
        layer.check(lambda memory, stream=stream: run_stream(stream, U55, memory))
    assert len(decodings) == expected


@pytest.mark.parametrize(("outputs", "reason"), [(3, "the kernel takes"), (20, "before the kernel is full")])
def test_weights_of_another_layer(outputs, reason):
    layer = Layer((outputs, 3, 2, 4))
    layer.encoded = Layer((12, 3, 2, 4)).encoded
    with pytest.raises(StreamError, match=reason):
        CommandStream(layer.stream(), U55).run(layer.memory())
