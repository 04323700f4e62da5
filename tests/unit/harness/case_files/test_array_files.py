"""Arrays from .npy, .npz and raw .bin files."""

import struct
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from hilt.harness.case_files import stored
from hilt.harness.case_files.arrays import Slot, read_arrays
from hilt.passes.base.errors import InputError

FLOAT, INT8 = np.dtype(np.float32), np.dtype(np.int8)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
ONE = [Slot("x", FLOAT, (2, 3), INT8)]
TWO = [*ONE, Slot("serving/y:0", FLOAT, (2, 3))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(names, slots=ONE):
    return read_arrays([Path(name) for name in names.split()], slots, "input")


def raw(data, slot, *types):
    Path("x.bin").write_bytes(data)
    return read_arrays([Path("x.bin")], [slot], "input", types)[0]


def test_every_format_gives_back_what_was_saved():
    rng = np.random.default_rng(0)
    for _ in range(40):
        dtype = np.dtype(rng.choice(["?", "i1", "u1", "i2", "i4", "i8", "f2", "f4"]))
        shape = tuple(rng.permutation([1, 2, 3, 5])[: rng.integers(5)].tolist())
        value = np.asarray(rng.integers(0, 100, shape)).astype(dtype)
        saved = value.astype(dtype.newbyteorder(rng.choice(["<", ">"])), order=rng.choice(["C", "F"]))
        np.save("x.npy", saved)
        np.savez_compressed("x.npz", saved)
        value.astype(dtype.newbyteorder("<")).tofile("x.bin")
        for name in ("x.npy", "x.npz", "x.bin"):
            np.testing.assert_array_equal(read(name, [Slot("x", dtype, shape)])[0], value, strict=True)


def test_size_chooses_the_type_of_a_raw_file():
    np.testing.assert_array_equal(raw(struct.pack("<6f", *range(6)), ONE[0]), X, strict=True)
    np.testing.assert_array_equal(raw(bytes(range(6)), ONE[0]), X.astype(np.int8), strict=True)
    assert raw(b"\xff", Slot("x", np.dtype(np.uint8), (1,), INT8)).tolist() == [255]
    with pytest.raises(InputError, match=r"7 bytes.*24 bytes as the model's float32 or 6 .* device's int8"):
        raw(bytes(7), ONE[0])


def test_size_gives_one_dynamic_axis_and_no_more():
    assert raw(X.tobytes(), Slot("x", FLOAT, (None, 3)), "float32").shape == (2, 3)
    for data, shape, words in [
        (bytes(13), (None, 3), "a multiple of 12 bytes"),
        (b"", (None, 3), "holds 0 bytes"),
        (bytes(24), (None, None), "2 axes of unknown size"),
        (bytes(24), None, "gives no shape"),
    ]:
        with pytest.raises(InputError, match=words):
            raw(data, Slot("x", FLOAT, shape))


def test_with_an_open_axis_no_file_is_read_in_another_type_than_it_holds():
    rng, names, unasked = np.random.default_rng(0), ["int8", "int16", "float32", "float64"], 0
    for _ in range(300):
        saved, taken = rng.choice(names, 2).tolist()
        value = rng.integers(0, 100, rng.integers(1, 9, 3)).astype(saved)
        axis = rng.integers(3)
        slot = Slot("x", np.dtype(taken), tuple(None if n == axis else value.shape[n] for n in range(3)))
        np.testing.assert_array_equal(raw(value.tobytes(), slot, saved), value, strict=True)
        if taken == saved == "int8" and value.shape[axis] % 2:
            np.testing.assert_array_equal(raw(value.tobytes(), slot), value, strict=True)
            unasked += 1
        else:
            with pytest.raises(InputError, match=r'x\.bin.*input_type = "TYPE" \(--input-type TYPE\)'):
                raw(value.tobytes(), slot)
    assert unasked


def test_several_open_axes_need_the_type_too():
    slot = Slot("x", FLOAT, (None, None, 6))
    assert raw(X.tobytes(), slot, "float32").shape == (1, 1, 6)
    with pytest.raises(InputError, match="cannot tell its type"):
        raw(X.tobytes(), slot)


def test_a_stated_type_is_the_only_one_tried():
    np.testing.assert_array_equal(raw(bytes(range(6)), ONE[0], "uint8"), X.astype(np.uint8), strict=True)
    with pytest.raises(InputError, match="takes 48 bytes as the stated float64;"):
        raw(X.tobytes(), ONE[0], "float64")


def test_types_go_to_all_in_order_or_by_name():
    X.astype(np.int32).tofile("x.bin")

    def types_read(types):
        return [array.dtype.name for array in read_arrays([Path("x.bin")] * 2, TWO, "input", types)]

    assert types_read(["int32"]) == ["int32", "int32"]
    assert types_read(["uint32", "int32"]) == ["uint32", "int32"]
    assert types_read({"serving/y:0": "int32"}) == ["float32", "int32"]
    for types, words in ((["int32"] * 3, "has 3 types but"), ({"y": "int32"}, "input_type names 'y' but")):
        with pytest.raises(InputError, match=words):
            types_read(types)


def test_headers_are_not_taken_for_values():
    np.save("x.npy", X)
    slot = Slot("x", INT8, (None,))
    np.testing.assert_array_equal(raw(Path("x.npy").read_bytes(), slot), X)
    with pytest.raises(InputError, match="git lfs pull"):
        raw(b"version https://git-lfs.github.com/spec/v1\n", slot)


def test_arrays_go_by_name_or_number_and_never_by_place_in_the_archive():
    np.savez("named.npz", **{"serving/y:0": -X, "x": X})
    np.testing.assert_array_equal(read("named.npz", TWO), [X, -X])
    np.savez("numbered.npz", **{f"arr_{n}": n for n in reversed(range(12))})
    assert read("numbered.npz", [Slot(f"s{n}", FLOAT, ()) for n in range(12)]) == list(range(12))
    X.tofile("x.bin")
    np.save("y.npy", -X)
    files = {"serving/y:0": Path("y.npy"), "x": Path("x.bin")}
    np.testing.assert_array_equal(read_arrays(files, TWO, "input"), [X, -X])
    with pytest.raises(InputError, match="but the model's inputs are 'x'; use those names"):
        read_arrays(files, ONE, "input")


@pytest.mark.parametrize("members", [["x"], ["x", "y"], ["x", "arr_1"], ["x", "serving/y:0", "label"], []])
def test_members_that_do_not_match(members):
    np.savez("x.npz", **dict.fromkeys(members, X))
    with pytest.raises(InputError, match="but the model's inputs are 'x', 'serving/y:0'"):
        read("x.npz", TWO)


def test_files_that_are_refused():
    np.savez("objects.npz", np.array([{}]))
    np.save("x.npy", X)
    Path("twice.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    with zipfile.ZipFile("twins.npz", "w") as twins, zipfile.ZipFile("lzma.npz", "w") as lzma:
        twins.write("x.npy")
        twins.write("x.npy", "x")
        lzma.write("x.npy", compress_type=zipfile.ZIP_LZMA)
    for names, words in {
        "objects.npz": "Object arrays cannot be loaded",
        "twice.npy": "more data follows",
        "twins.npz": "two members have one name",
        "lzma.npz": "NumPy did not compress it",
        "x.npy objects.npz": "give it alone",
    }.items():
        with pytest.raises(InputError, match=words):
            read(names)


def test_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(stored, "MAX_DATA_BYTES", 10_000)
    np.savez_compressed("x.npz", np.zeros(10_000))
    np.save("x.npy", np.zeros(10_000))
    for name, words in (("x.npz", "unpacked, holds 80,128 bytes"), ("x.npy", "npy holds 80,128 bytes")):
        with pytest.raises(InputError, match=words):
            read(name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_archive_is_refused_or_unharmed(save):
    save("x.npz", x=X)
    whole, rng = Path("x.npz").read_bytes(), np.random.default_rng(0)
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= int(rng.integers(1, 256))
        Path("x.npz").write_bytes(damaged)
        with suppress(InputError):
            np.testing.assert_array_equal(read("x.npz")[0], X)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("x.png", "an image, "), ("x.WAV", "a recording, "), ("x.csv", "text, "), ("x.h5", "")],
)
def test_another_format_is_refused_by_its_name(name, kind):
    """Even where its size is that of the raw values."""
    X.tofile(name)
    with pytest.raises(InputError, match=f"is a .{name[2:].lower()} file, {kind}which hilt does not read"):
        read(name)
