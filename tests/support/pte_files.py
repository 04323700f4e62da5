"""Small ExecuTorch programs, written slot by slot from its schemas. Vela's command makes the delegates."""

import struct
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from io import BytesIO, StringIO
from pathlib import Path

import flatbuffers
import numpy as np
import torch
import torch.ao.quantization.quantize_fx  # which defines the quantizers of PT2E
from ethosu.vela import vela

from support import tosa_builder

TYPES = {"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float32": 6, "bool": 11}
TABLE = (
    np.rint(100 * np.sin(np.arange(256) / 45)).astype(np.int8)
    - np.arange(256, dtype=np.uint8).view(np.int8) % 2
)


def looked_up(x):
    """What the delegates compute."""
    return TABLE[x.astype(int) + 128]


@cache
def tosa_lookup(shape):
    b = tosa_builder.Builder()
    return b.segment(b.op("TABLE", [b.input(shape), b.const(TABLE, "int8")])).data


@cache
def vela_lookup(shape, npu="ethos-u55-128"):
    """The blocks of a delegate, by name."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        (path := Path(folder, "out.tosa")).write_bytes(tosa_lookup(shape))
        vela.main([str(path), f"--accelerator-config={npu}", "--output-format=raw", f"--output-dir={folder}"])
        raw = np.load(BytesIO(Path(folder, "out_vela.npz").read_bytes()))

    def ports(role):
        rows = zip(*(raw[f"{role}_{key}"] for key in ("shape", "elem_size", "offset", "region")), strict=True)
        return struct.pack("<i", 1) + b"".join(struct.pack("<9i", *shape, *rest) for shape, *rest in rows)

    return {
        "cmd_data": raw["cmd_data"].tobytes(),
        "weight_data": raw["weight_data"].tobytes(),
        "scratch_size": struct.pack("<I", raw["scratch_shape"][0]),
        "inputs": ports("input"),
        "outputs": ports("output"),
    }


def _write(builder, value):
    """A dict is a table by slot. A NumPy scalar is stored in place, and all else by offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        return builder.CreateByteVector(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {slot: _write(builder, x) for slot, x in value.items() if not isinstance(x, np.generic)}
    builder.StartObject(max(value, default=0) + 1)
    for slot, x in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"Prepend{x.dtype.name.capitalize()}Slot")(slot, x.item(), 0)
    return builder.EndObject()


def flatbuffer(root, identifier):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, root), identifier)
    return bytes(builder.Output())


@dataclass(frozen=True)
class Ref:
    """A value of a method."""

    index: int
    offset: int = 0


class Program:
    def __init__(self):
        self.root = {1: [], 3: [], 4: [], 7: []}
        self._data, self._constants = b"", [b""]

    def method(self, name="forward"):
        return Method(self, name)

    def segment(self, data):
        self.root[4].append({0: np.uint64(len(self._data)), 1: np.uint64(len(data))})
        self._data += data + bytes(-len(data) % 16)
        return np.uint32(len(self.root[4]) - 1)

    def constant(self, data):
        self._constants.append(data)
        return np.uint32(len(self._constants) - 1)

    def to_bytes(self):
        offsets = np.cumsum([0, *map(len, self._constants[:-1])], dtype=np.uint64)
        stored = {0: self.segment(b"".join(self._constants)), 1: offsets}
        body = flatbuffer(self.root | {5: stored, 6: [stored]}, b"ET12")
        size = len(body) + 32
        base = size + -size % 16
        header = struct.pack(
            "<I4s4sIQQQ",
            struct.unpack_from("<I", body)[0] + 32,
            b"ET12",
            b"eh00",
            32,
            size,
            base,
            len(self._data),
        )
        return (header + body[8:]).ljust(base, b"\0") + self._data

    def save(self, folder, cases=()):
        """With `cases` of (inputs, outputs), a bundle."""
        if not cases:
            (path := folder / "model.pte").write_bytes(self.to_bytes())
            return path

        def values(arrays):
            tensors = (_tensor(x.dtype.name, x.shape, None, (0, 1, 3)) | {2: x.tobytes()} for x in arrays)
            return [{0: np.uint8(1), 1: each} for each in tensors]

        suite = {0: "forward", 1: [{0: values(given), 1: values(right)} for given, right in cases]}
        (path := folder / "model.bpte").write_bytes(flatbuffer({1: [suite], 2: self.to_bytes()}, b"BP08"))
        return path


def _tensor(dtype, shape, order, slots):
    fields = np.int8(TYPES[dtype]), np.int32(list(shape)), np.uint8(order or range(len(shape)))
    return dict(zip(slots, fields, strict=True))


class Method:
    def __init__(self, program, name):
        self.program, self._end, self.instructions = program, 0, []
        self.plan = {0: name, 2: [], 3: np.int32([]), 5: [{2: self.instructions}], 6: [], 7: []}
        program.root[1].append(self.plan)

    def tensor(self, shape, dtype="float32", order=None, on=None, first=None):
        """`on` makes it a view, and `first` is the first value of state."""
        offset = self._end if on is None else on.offset
        self._end += 8 * int(np.prod(shape))
        table = _tensor(dtype, shape, order, (0, 2, 3)) | {6: {0: np.uint32(1), 1: np.uint32(offset)}}
        table |= {} if first is None else {5: self.program.constant(first.tobytes())}
        return Ref(self._add(5, table).index, offset)

    def input(self, *arguments, **keywords):
        value = self.tensor(*arguments, **keywords)
        self.plan[3] = np.int32([*self.plan[3], value.index])
        return value

    def value(self, x):
        if isinstance(x, Ref):
            return x
        if isinstance(x, np.ndarray):
            return self._add(
                5, _tensor(x.dtype.name, x.shape, None, (0, 2, 3)) | {5: self.program.constant(x.tobytes())}
            )
        if isinstance(x, list):
            kind, dtype = (10, np.int32) if isinstance(x[0], Ref) else (7, np.int64)
            return self._add(kind, {0: dtype(self._indices(x))})
        kind, dtype = {bool: (3, np.bool_), int: (2, np.int64), float: (4, np.float64)}.get(
            type(x), (1, None)
        )
        return self._add(kind, {0: dtype(x)} if dtype else {})

    def kernel(self, name, *arguments, out):
        """`out` is one tensor or a tuple of them."""
        self.plan[6].append(dict(enumerate(name.split("."))))
        last = [*out, list(out)] if isinstance(out, tuple) else [out] * (1 if name.endswith("_") else 2)
        self._call(1, len(self.plan[6]), [*arguments, *last])
        return out

    def quantize(self, x, out, scale=0.05, zero_point=3, least=-128):
        return self.kernel(
            "quantized_decomposed::quantize_per_tensor.out", x, scale, zero_point, least, 127, 1, out=out
        )

    def dequantize(self, x, out, scale=0.05, zero_point=3):
        name = "quantized_decomposed::dequantize_per_tensor.out"
        return self.kernel(name, x, scale, zero_point, -128, 127, 1, None, out=out)

    def delegate(self, backend, data, x, out, flags="--memory-mode=Shared_Sram"):
        place = {0: np.int8(1), 1: self.program.segment(data)}
        self.plan[7].append({0: backend, 1: place, 2: [{0: "compile_flags", 1: flags.encode()}]})
        self._call(2, len(self.plan[7]), [x, out])
        return out

    def ethosu(self, blocks, x, out, named=(), **keywords):
        data = b""
        for name, block in {"vela_bin_stream": b"", **blocks, "vela_end_stream": b""}.items():
            if name in named:
                self.program.root[7].append({0: (key := name.ljust(64, "0")), 1: self.program.segment(block)})
                block = key.encode()
            data += struct.pack("<16sIB11x", name.encode(), len(block), name in named)
            data += block + bytes(-len(block) % 16)
        return self.delegate("EthosUBackend", data, x, out, **keywords)

    def returns(self, *outputs):
        self.plan[4] = np.int32(self._indices(outputs))
        return self.program

    def _call(self, kind, count, arguments):
        call = {0: np.int32(count - 1), 1: np.int32(self._indices(arguments))}
        self.instructions.append({0: np.uint8(kind), 1: call})

    def _indices(self, values):
        return [self.value(each).index for each in values]

    def _add(self, kind, table):
        self.plan[2].append({0: np.uint8(kind), 1: table})
        return Ref(len(self.plan[2]) - 1)


SHAPE = (1, 3, 4, 5)


def through_delegate(m, x, shape=SHAPE, order=None, **keywords):
    """From a float tensor to one."""
    stored, result = m.tensor(shape, "int8", order), m.tensor(shape, "int8", order)
    m.ethosu(keywords.pop("blocks", None) or vela_lookup(SHAPE), m.quantize(x, stored), result, **keywords)
    return m.dequantize(result, m.tensor(shape, order=order))


def in_floats(x):
    """The same in PyTorch."""
    grid = 0.05, 3, -128, 127, torch.int8
    stored = torch.ops.quantized_decomposed.quantize_per_tensor(torch.as_tensor(x), *grid).numpy()
    return (looked_up(stored).astype(np.float32) - 3) * np.float32(0.05)


def two_delegates():
    m = Program().method()
    first = through_delegate(m, m.input(SHAPE))
    between = m.kernel("aten::fmod.Scalar_out", first, 1.5, out=m.tensor(SHAPE))
    return m.returns(through_delegate(m, between, named=["weight_data"]))
