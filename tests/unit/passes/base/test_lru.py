import pytest

from hilt.passes.base.lru import Lru
from hilt.passes.base.program import CompilerOptions, Segment
from hilt.targets.ethosu.compiled import Compiled
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.vela import compiler


@pytest.mark.parametrize(
    ("uses", "kept"),
    [
        ([("a", 1), ("b", 1), ("c", 1), ("d", 1)], "bcd"),
        ([("a", 1), ("b", 1), ("c", 1), ("a", 1), ("d", 1)], "acd"),
        ([("a", 5), ("b", 5), ("b", 5)], "ab"),
        ([("a", 5), ("b", 5), ("c", 1)], "bc"),
        ([("a", 1), ("b", 99)], "b"),
        ([("a", 99), ("b", 1)], "b"),
    ],
)
def test_the_oldest_make_room(uses, kept):
    recent = Lru(most_values=3, most_bytes=10)
    for key, size in uses:
        recent.put(key, key, size)
    assert "".join(recent.get(key) or "" for key in "abcd") == kept


@pytest.mark.parametrize(("size", "compilations"), [(20, 2), (30, 3)])
def test_compiled_programs_are_bounded_by_size(monkeypatch, size, compilations):
    npu, calls = Npu("u55", 128), []
    compiled = Compiled(npu, b"", bytes(size), 0, 0, (), ())
    monkeypatch.setattr(compiler, "run_isolated", lambda *_, tool: calls.append(tool) or compiled)
    monkeypatch.setattr(compiler, "_compiled", Lru(most_values=8, most_bytes=100))
    for letter in (b"a", b"a", b"b", b"a"):
        segment = Segment("tosa", letter * size, (), (), CompilerOptions(must_fit=False))
        compiler.compile_segment(segment, npu, "test")
    assert len(calls) == compilations
