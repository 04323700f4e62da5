"""Keys differ whenever their parts do, and entries give back what was stored."""

import os
import time
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from hilt.passes.base.cache import environment
from hilt.passes.base.cache.encoding import decode, digest, encode
from hilt.passes.base.program import CompilerOptions, Port, Quantization, Segment
from hilt.passes.graph.cache_key import describe
from hilt.targets.ethosu.compiled import Compiled, Slot, Variable
from hilt.targets.ethosu.npu import Npu

ZEROS = np.zeros((2, 3), np.float32)
PORT = Port("é\n", 1, (2, 3), np.dtype(ml_dtypes.bfloat16), np.dtype(np.int8), Quantization(0.1, -3))


def test_values_that_look_alike_have_different_digests():
    values = [
        *(None, "", b"", (), ((),), 0, 0.0, -0.0, False, "0", b"0", frozenset(), ZEROS.dtype, "float32"),
        *(("ab", "c"), ("a", "bc"), (b"ab", b"c"), (b"a", b"bc"), ((1,), 2), (1, (2,)), (1, 2), Slot(1, 2)),
        *(Quantization(1, 2), ZEROS, -ZEROS, ZEROS.T, ZEROS.view(np.int32), ZEROS.view(">f4")),
        *(ZEROS.tobytes(), [ZEROS[0], ZEROS[1]], np.zeros(()), np.zeros(1), np.zeros((0, 2)), np.zeros(0)),
        *(np.zeros(2, ml_dtypes.float8_e4m3fn), np.zeros(2, ml_dtypes.float8_e4m3fnuz)),
        *(np.array(["a", "bc"], object), np.array(["ab", "c"], object)),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_strides_do_not_count():
    array = np.arange(24).reshape(2, 3, 4)
    for view in (array.T, array[:, ::-1], array[0, :, 1], np.broadcast_to(array[0, 0, 1], (5,))):
        assert digest(view) == digest(view.copy())


def stored(value, classes=()):
    return decode(b"".join(encode(value)), classes)


def test_programs_and_streams_come_back_equal():
    program = Segment("tosa", b"\n\0\xff", (PORT,), (replace(PORT, quantization=None), PORT))
    assert stored(program, (Segment, Port, Quantization, CompilerOptions)) == program
    slots = (None, Slot(0, 4)), (Slot(4, 2),), frozenset({0}), (Variable(Slot(8, 1), 128),)
    compiled = Compiled(Npu("u55", 128), b"stream", b"", 16, 0, *slots, estimated_cycles=np.int64(7))
    assert stored(compiled, (Compiled, Npu, Slot, Variable)) == compiled
    with pytest.raises(LookupError):
        stored(program, (Segment, Port, CompilerOptions))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3, 5)])
def test_arrays_come_back_equal_and_writable(dtype, shape):
    array = np.random.default_rng(0).uniform(-9, 9, shape).astype(dtype).T
    (back,) = stored([array])
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert back.flags.writeable


GRAPH = """
<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
main (float[2, N] x, bool c) => (float[2, N] y, float[2, N] b) <float[1] w = {1.5}> {
    [first] a = Sub(x, w)
    b = LeakyRelu <alpha = 0.25> (a)
    k = Constant <value = float[1] {2.5}> ()
    d = my.twice(b)
    y = If(c) <
        then_branch = yes () => (float[2, N] t) <float[1] v = {3.5}> { t = Mul(d, v) },
        else_branch = no () => (float[2, N] e) { e = Div(d, k) }
    >
}
<domain: "my", opset_import: ["" : 21]>
twice (p) => (q) { q = Add(p, p) }
"""
EDITS = [
    *(("1.5", "1.6"), ("2.5", "2.6"), ("3.5", "3.6"), ("0.25", "0.26"), ("float[1] w", "float[1, 1] w")),
    *(("Sub(x, w)", "Sub(w, x)"), ("Sub", "Add"), ("Mul(d", "Mul(a"), ("Add(p", "Mul(p"), ("first", "other")),
    *(("float[2, N] x", "double[2, N] x"), ("[2, N] x", "[3, N] x"), ("N] b)", "N] a)"), (": 21,", ": 20,")),
    *(("then_branch", "body"), ("(float[2, N] x, bool c)", "(bool c, float[2, N] x)")),
]


def test_every_edit_of_a_graph_changes_its_digest():
    models = [ir.from_onnx_text(GRAPH.replace(*edit)) for edit in EDITS]
    plain, again, with_source, renamed = (ir.from_onnx_text(GRAPH) for _ in range(4))
    with_source.graph[0].metadata_props["hilt.source_name"] = "features.3"
    renamed.graph.outputs[0].name = "logits"
    models += [plain, with_source, renamed]
    assert len({digest(describe(model)) for model in models}) == len(models)
    assert digest(describe(plain)) == digest(describe(again))


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A file in a tree that stands for hilt's own."""
    path = tmp_path / "passes" / "tosa" / "emit.py"
    path.parent.mkdir(parents=True)
    path.write_text("a = 1")
    monkeypatch.setattr(environment, "_ROOT", tmp_path)
    return path


def test_code_counts_by_content(sources):
    code = environment.code.__wrapped__
    before = code()
    sources.write_text("a = 2")
    assert code() != before
    sources.write_text("a = 1")
    assert code() == before


def test_all_three_folders_of_the_installed_code_count():
    assert {"harness/deploy.py", "passes/pipeline.py", "targets/ethosu/vela/core.py"} < {
        *environment._source_files()
    }


def test_an_edit_while_hilt_runs_is_seen(sources, monkeypatch):
    now = time.time()
    monkeypatch.setattr(environment, "_LOADED_AT", now - 10)
    for edited, is_seen in ((now - 20, False), (now - 5, True), (now + 3600, False)):
        os.utime(sources, (edited, edited))
        assert environment.code_has_changed([sources]) == is_seen


def test_a_tool_counts_by_version_and_build_but_not_by_its_scripts(tmp_path, monkeypatch):
    def installed(version, library, script):
        (info / "METADATA").write_text(f"Name: some-tool\nVersion: {version}\n")
        (info / "RECORD").write_text(f"core.so,sha256={library},9\n../../../bin/tool,sha256={script},9\n")
        return environment.tool.__wrapped__("some-tool")

    (info := tmp_path / "some_tool-1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert installed(1, "a", "a") == installed(1, "a", "b")
    assert len({installed(1, "a", "a"), installed(2, "a", "a"), installed(1, "b", "a")}) == 3
    assert environment.tool("no-such-tool") is None


def test_a_cpu_counts_by_its_features_but_not_by_its_clock(tmp_path, monkeypatch):
    def machine(flags, clock):
        info.write_text(f"processor\t: 0\ncpu MHz\t\t: {clock}\nflags\t\t: {flags}\n\nprocessor\t: 1\n")
        return environment.machine.__wrapped__()

    monkeypatch.setattr(environment, "_CPU_INFO", info := tmp_path / "cpuinfo")
    assert machine("avx2", 800) == machine("avx2", 3000) != machine("avx2 avx512f", 800)
