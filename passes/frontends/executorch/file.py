"""A .pte file's methods, and a .bpte file's cases. The slots are those of ExecuTorch's schemas."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hilt.passes.base.errors import Refusal, UnsupportedModel

from ..files import other_version
from .tables import Malformed, Table, span
from .values import DTYPES, Tensor, Value

_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)
_NULL, _INT, _BOOL, _DOUBLE, _TENSOR, _STRING, _INTS, _DOUBLES, _BOOLS, _TENSORS, _OPTIONALS = range(1, 12)
_SCALARS = {_INT: "q", _BOOL: "?", _DOUBLE: "d"}
_BUNDLED_TENSOR = 1


@dataclass(frozen=True)
class Kernel:
    name: str
    overload: str
    arguments: Sequence[Value]
    """In the order of its schema."""

    result: Value


@dataclass(frozen=True)
class Delegate:
    backend: str
    data: memoryview
    specs: Mapping[str, str]
    arguments: Sequence[Value]
    """Its inputs, and then its outputs."""


@dataclass(frozen=True)
class Method:
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    calls: Sequence[Kernel | Delegate]


class PteFile:
    """Use it while `parsing`."""

    def __init__(self, path: Path, data: memoryview) -> None:
        self._path, self._data, self._base = path, data, 0
        identifier, header = bytes(data[4:8]), bytes(data[8:12])
        if identifier != b"ET12":
            raise other_version(path, f"its program's identifier is {identifier!r}")
        if header[:2] == b"eh" and header[2:].isdigit():
            if header != b"eh00":
                raise other_version(path, f"its header is {header.decode()}")
            size, self._base = struct.unpack_from("<QQ", data, 16)
            span(data, 0, size)
        self._root = root = Table.root(data)
        if version := root.number(0, "I"):
            raise other_version(path, f"its version is {version}")
        self._segments = [self._segment(each.number(0, "Q"), each.number(1, "Q")) for each in root.tables(4)]
        self._plans = {plan.text(0): plan for plan in root.tables(1)}
        self.named_data = {each.text(0): self._segments[each.number(1, "I")] for each in root.tables(7)}

    @property
    def method_names(self) -> list[str]:
        return list(self._plans)

    def constant(self, name: str) -> Value:
        """What a method returns that only states a number."""
        return next(iter(self.method(name).outputs), None) if name in self._plans else None

    def method(self, name: str) -> Method:
        plan = self._plans[name]
        values = self._values(plan.tables(2))

        def listed(table: Table, slot: int) -> list[Value]:
            return [values[index] for index in table.numbers(slot, "I")]

        inputs, calls = listed(plan, 3), list[Kernel | Delegate]()
        operators = [(each.text(0), each.text(1)) for each in plan.tables(6)]
        delegates = list(map(self._delegate, plan.tables(7)))
        for instruction in (each for chain in plan.tables(5) for each in chain.tables(2)):
            kind, call = instruction.number(0, "B"), instruction.required(1)
            if kind == _KERNEL:
                (op, overload), arguments = operators[call.number(0, "I")], listed(call, 1)
                calls.append(Kernel(op, overload, arguments[:-1], arguments[-1]))
            elif kind == _DELEGATE:
                backend, data, specs = delegates[call.number(0, "I")]
                calls.append(Delegate(backend, data, specs, listed(call, 1)))
            elif kind in (_MOVE, _JUMP):
                reason = "it has a branch or a loop outside its delegates, which hilt does not follow"
                raise UnsupportedModel("hilt", [Refusal("method", name, reason)], "Export it without that.")
            elif kind != _FREE:
                raise other_version(self._path, f"it has an instruction of kind {kind}")
        return Method(inputs, listed(plan, 4), calls)

    def _segment(self, offset: int, size: int) -> memoryview:
        if size and not self._base:
            raise Malformed("it has segments, and no header that places them")
        return span(self._data, self._base + offset if size else 0, size)

    def _delegate(self, table: Table) -> tuple[str, memoryview, dict[str, str]]:
        reference = table.required(1)
        index = reference.number(1, "I")
        data = self._segments[index] if reference.number(0, "B") else self._inline[index].data(0)
        return table.text(0), data, {spec.text(0): spec.text(1) for spec in table.tables(2)}

    @cached_property
    def _inline(self) -> list[Table]:
        return self._root.tables(3)

    def _values(self, tables: Sequence[Table]) -> list[Value]:
        kinds = [each.number(0, "B") for each in tables]
        values = [
            self._value(kind, each, n) for n, (kind, each) in enumerate(zip(kinds, tables, strict=True))
        ]
        for index, kind in enumerate(kinds):
            if kind in (_INTS, _TENSORS, _OPTIONALS):  # which hold the indices of their items
                items = tables[index].required(1).numbers(0, "q" if kind == _INTS else "i")
                if any(item >= 0 and kinds[item] >= _INTS for item in items):
                    raise Malformed("it has a list within a list")
                values[index] = [None if item < 0 else values[item] for item in items]
        return values

    def _value(self, kind: int, holder: Table, index: int) -> Value:
        if not _NULL <= kind <= _OPTIONALS:
            raise other_version(self._path, f"it has a value of kind {kind}")
        table = holder.required(1)
        if kind in _SCALARS:
            number: float = table.number(0, _SCALARS[kind])
            return number
        if kind in (_DOUBLES, _BOOLS):
            return list(table.numbers(0, "d" if kind == _DOUBLES else "?"))
        return self._tensor(table, index) if kind == _TENSOR else table.text(0) if kind == _STRING else None

    def _tensor(self, table: Table, index: int) -> Tensor:
        number, allocation, extra = table.number(5, "I"), table.table(6), table.table(9)
        if extra and extra.number(2, "b"):
            refusal = Refusal(
                "tensor", extra.text(1), "its data lies in a .ptd file, which hilt does not read"
            )
            raise UnsupportedModel("hilt", [refusal], "Export the program with its constants inside.")
        form = _dtype(self._path, table.number(0, "b")), table.numbers(2, "i"), table.numbers(3, "B")
        if allocation is None:
            return Tensor(*form, index, self._constant(number) if number else None, bool(number))
        place = allocation.number(0, "I"), allocation.number(1, "I") | allocation.number(2, "I") << 32
        first = self._within(self._mutable[extra.number(0, "Q") if extra else 0], number) if number else None
        return Tensor(*form, place, first)

    def _constant(self, number: int) -> memoryview:
        return self._within(self._constants, number) if self._constants[1] else self._buffers[number].data(0)

    def _within(self, offsets: tuple[int, Sequence[int]], number: int) -> memoryview:
        return self._segments[offsets[0]][offsets[1][number] :]

    @cached_property
    def _constants(self) -> tuple[int, Sequence[int]]:
        return _offsets(table) if (table := self._root.table(5)) else (0, ())

    @cached_property
    def _mutable(self) -> list[tuple[int, Sequence[int]]]:
        return list(map(_offsets, self._root.tables(6)))

    @cached_property
    def _buffers(self) -> list[Table]:
        """Where older files have their constants."""
        return self._root.tables(2)


class BundleFile:
    """Use it while `parsing`."""

    def __init__(self, path: Path, data: memoryview) -> None:
        self._path, self._root = path, Table.root(data)
        self.program = self._root.data(2)

    def cases(self, method: str) -> list[tuple[list[Tensor], list[Tensor]]]:
        """The tensors among the inputs and the expected outputs of each."""
        suites = (suite for suite in self._root.tables(1) if suite.text(0) == method)
        return [
            (self._tensors(case, 0), self._tensors(case, 1)) for each in suites for case in each.tables(1)
        ]

    def _tensors(self, case: Table, slot: int) -> list[Tensor]:
        tables = (each.required(1) for each in case.tables(slot) if each.number(0, "B") == _BUNDLED_TENSOR)
        return [
            Tensor(_dtype(self._path, x.number(0, "b")), x.numbers(1, "i"), x.numbers(3, "B"), data=x.data(2))
            for x in tables
        ]


def _offsets(table: Table) -> tuple[int, Sequence[int]]:
    return table.number(0, "I"), table.numbers(1, "Q")


def _dtype(path: Path, code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        raise other_version(path, f"it has a tensor of type {code}")
    return DTYPES[code]
