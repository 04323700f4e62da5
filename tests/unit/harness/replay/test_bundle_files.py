"""Bundles as files: what they keep, and how damage is refused. No engine runs here."""

import io
import json
import math
import random
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from hilt.harness import Tolerance
from hilt.harness.compare.run import Answer, Run, Sizes
from hilt.harness.compare.verdict import Verdict
from hilt.harness.replay import archive
from hilt.harness.replay.read import read_bundle
from hilt.harness.replay.write import write_bundle
from hilt.harness.triage.diagnosis import Diagnosis, Layer, LayerNoise
from hilt.harness.triage.failure import Failure
from hilt.passes.base.errors import InputError
from hilt.passes.base.program import CompilerOptions, Port, Quantization, Segment
from hilt.passes.frontends.tflite.quantized import TfliteQuantization, UnsignedPort
from hilt.targets.formats.stored import SegmentRecord, dtype_named
from hilt.targets.registry import resolve
from support.bundles import edited, manifest_of, members_of, zipped

INT8, UINT8, FLOAT, BF16 = map(dtype_named, ("int8", "uint8", "float32", "bfloat16"))
PROGRAM = Segment(
    "tflite",
    b"the program's bytes",
    (UnsignedPort("x", 1, (2, 3), UINT8, INT8, TfliteQuantization(0.1, -3)), Port("k", 2, (), BF16, BF16)),
    (Port("y", 0, (3, 2), FLOAT, INT8, Quantization(1 / 3, 5)),),
)
X = np.arange(6, dtype=np.int8).reshape(2, 3)
RUN_V1 = Run(
    "corstone-300:model",
    PROGRAM.outputs,
    [X.T],
    Answer("a reference", [X.T + 4], "a caveat"),
    Answer("a source", [np.array([np.nan, 2], BF16)]),
    Answer("the user", [X.T / 2]),
    allowed_steps=1,
    quantized=True,
    after_quantization=frozenset({0}),
    precision="fp16",
    is_segment=True,
    unwritten={0: 2},
    segment=PROGRAM,
    inputs=[X, np.array(1.5, BF16)],
    earlier=[[X + run, np.array(run, BF16)] for run in (1, 2)],
)
RUN = replace(
    RUN_V1,
    segment=replace(PROGRAM, compiler=CompilerOptions(4096, ("--config=a.ini",), (("a.ini", "[x]"),))),
    sizes={0: Sizes(X.T % 2, X.T / 3, None, X.T / 5)},
    silicon=Answer("a model", [X.T + 1]),
    float_graph=Answer("a float graph", [X.T / 6]),
    quantized_graph=Answer("a quantized graph", [X.T / 7], "a layer"),
    in_float64=Answer("float64", [X.T / 8]),
    at_near_ties=Answer("a source", [X.T / 9], "a tie"),
    original=Answer("an original", [X.T / 10]),
    source_precision="bf16",
    original_precision="int",
)
NOT_STORED = {"is_reference", "unchanged", "lowering", "device", "metrics", "warnings"}
NOT_STORED |= {"program", "segments", "tensors", "intermediates"}
"""They follow from what is, or have no bearing on the verdict."""

SPEC = resolve("corstone-300:model")
DIAGNOSIS = Diagnosis("device", "the device", layers=(LayerNoise(Layer("stem", "Conv"), math.inf),))
TOLERANCE = Tolerance(np.int64(2), -math.inf, 1, np.float32(0.5))
FAILURE = Failure(
    "m", Verdict(RUN, TOLERANCE).failed, DIAGNOSIS, RUN, replace(RUN, earlier=[]), SPEC, SPEC, "", "booted\n"
)


@pytest.fixture
def bundle(tmp_path):
    write_bundle(tmp_path / "b.zip", FAILURE, "it differs", seeds={"case": 7})
    return tmp_path / "b.zip"


def flat(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, Run | Answer | Sizes):
        return [flat(getattr(value, each.name)) for each in fields(value)]
    if isinstance(value, dict):
        return {key: flat(each) for key, each in value.items()}
    return [flat(each) for each in value] if isinstance(value, list | tuple) else value


def assert_intact(path, run=RUN):
    opened = read_bundle(path)
    assert flat(list(opened.runs.values())) == flat([run, replace(run, earlier=[])])
    assert (opened.tolerance, opened.log, opened.manifest.message) == (TOLERANCE, "booted\n", "it differs")


def test_program_keeps_its_kinds_of_port():
    values = json.loads(json.dumps(SegmentRecord.of(PROGRAM).model_dump()))
    assert SegmentRecord.model_validate(values).segment(PROGRAM.data) == PROGRAM  # which compares classes too


def test_everything_comes_back(bundle):
    assert all(getattr(RUN, each.name) != each.default for each in fields(Run) if each.name not in NOT_STORED)
    assert_intact(bundle)
    manifest = manifest_of(bundle)
    assert (manifest["seeds"]["case"], manifest["diagnosis"]["layers"][0]["sqnr_db"]) == (7, "inf")
    np.testing.assert_array_equal(np.load(io.BytesIO(members_of(bundle)["whole/actual-0.npy"])), X.T)


def test_version_1_opens():
    assert_intact(Path(__file__).with_name("bundle_v1.zip"), RUN_V1)


def test_failure_without_a_program(tmp_path):
    with pytest.raises(InputError, match="no part fails on its own"):
        write_bundle(tmp_path / "b.zip", replace(FAILURE, whole=None, smallest=None), "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["", "my bundle/", "./", "b\\"])
def test_zipped_again(bundle, folder):
    members = {folder + name: data for name, data in members_of(bundle).items()}
    litter = {"__MACOSX/._manifest.json": b"x", ".DS_Store": b"x", "whole/": b""}
    assert_intact(zipped(bundle, litter | members, zipfile.ZIP_STORED))


def test_cut_or_flipped_bytes_are_refused_or_harmless(bundle):
    rng, data, refused = random.Random(0), bundle.read_bytes(), 0
    for _ in range(200):
        at = rng.randrange(len(data))
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        bundle.write_bytes(rng.choice([data[:at], flipped, flipped]))
        try:
            assert_intact(bundle)
        except InputError:
            refused += 1
    assert refused > 150


def test_any_value_in_the_manifest_opens_or_is_refused(bundle, tmp_path):
    rng, refused = random.Random(0), 0

    def spoil(node):
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if node[key] and isinstance(node[key], dict | list) and rng.random() < 0.85:
            spoil(node[key])
        else:
            node[key] = rng.choice(
                [None, -1, 0, 2**70, 1.5, math.nan, True, "", "object", "bool", [], [9], {}]
            )

    for _ in range(150):
        try:
            read_bundle(edited(bundle, tmp_path / "e.zip", lambda manifest: spoil(manifest["trials"])))
        except InputError:
            refused += 1
    assert refused > 100


def pickled():
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]), allow_pickle=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"../x": b""}, "outside its folder"),
        ({"/x": b""}, "outside its folder"),
        ({"a\\..\\..\\x": b""}, "outside its folder"),
        ({"C:/x": b""}, "outside its folder"),
        ({"whole/program.tflite": b"other"}, "has changed"),
        ({"whole/input-0.npy": None}, "'whole/input-0.npy' is missing"),
        ({"manifest.json": None}, "no manifest.json"),
        ({"manifest.json": None, "b.zip": b""}, "archive of bundles; unzip it"),
        ({"manifest.json": b"[" * 100_000}, "not JSON"),
        ({"manifest.json": b'{"format": "hilt-replay", "version": 2}'}, "version 2.*upgrade"),
        ({"padding": bytes(2**20)}, "bytes when unpacked, and a bundle's limit"),
    ],
)
def test_damage_is_named(bundle, monkeypatch, change, cause):
    monkeypatch.setattr(archive, "MAX_BYTES", 2**20)
    zipped(bundle, {name: data for name, data in (members_of(bundle) | change).items() if data is not None})
    with pytest.raises(InputError, match=cause):
        read_bundle(bundle)


def test_arrays_must_fit_their_ports(bundle, tmp_path):
    with pytest.raises(InputError, match=r"does not hold the int8\[2, 3\]"):
        read_bundle(edited(bundle, tmp_path / "e.zip", files={"whole/input-0.npy": pickled()}))
    wider = edited(bundle, bundle, lambda m: m["trials"]["whole"]["program"]["inputs"][0].update(shape=[9]))
    with pytest.raises(InputError, match=r"but the program has int8\[9\]"):
        read_bundle(wider)
