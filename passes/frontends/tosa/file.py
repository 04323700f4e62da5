"""Reads, cuts and mends TOSA files. Arm's serializer can abort, so only the worker imports this file."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tosa_tools import tosa_serializer as ts

_CONSTANTS = ("CONST", "CONST_SHAPE")


@dataclass(frozen=True)
class Operator:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[Any]

    @property
    def node(self) -> str:
        """The source's node. hilt names tensors after it, and numbers them."""
        return re.sub(r"#\d+$", "", self.outputs[0])


class TosaFile:
    """The main block of a TOSA file."""

    def __init__(self, data: bytes) -> None:
        self._owner = ts.TosaSerializer()  # the block points into it
        self._owner.deserializeFlatbuffer(data)
        blocks = [block for region in self._owner.regions for block in region.basicBlocks]
        self._block = next((block for block in blocks if block.name == "main"), blocks[0])
        self.inputs: list[str] = list(self._block.inputs)
        self.outputs: list[str] = list(self._block.outputs)
        self.operators = [
            Operator(
                operator.op.name, list(operator.inputs), list(operator.outputs), _fields(operator.attributes)
            )
            for operator in self._block.operators
        ]

    def written_variables(self) -> list[str]:
        written = dict.fromkeys(
            name for op in self.operators if op.op not in _CONSTANTS for name in op.outputs
        )
        tensors = set(self._block.tensors)
        return [name for name in written if name in tensors and self._block.getTensorByName(name).is_variable]

    def pieces(self) -> Iterator[tuple[Operator, list[bytes]]]:
        """Each operator with graphs that hold just it: alone, and with a RESCALE that a compiler may fuse."""
        constants = {op.outputs[0]: op for op in self.operators if op.op in _CONSTANTS}
        rescales = {op.inputs[0]: op for op in self.operators if op.op == "RESCALE"}
        writers = {name: op for op in self.operators for name in op.outputs}

        def alone(*chain: Operator) -> bytes:
            made = {name for op in chain for name in op.outputs}
            read = dict.fromkeys(name for op in chain for name in op.inputs if name not in made)
            operators = [*(constants[name] for name in read if name in constants), *chain]
            return self.write(operators, [name for name in read if name not in constants], chain[-1].outputs)

        for operator in self.operators:
            if operator.op in _CONSTANTS or not operator.outputs:
                continue
            if operator.op == "RESCALE" and self._is_int48(operator.inputs[0]):
                writer = writers.get(operator.inputs[0])
                if writer and rescales[operator.inputs[0]] is operator:
                    continue  # judged with its writer
            rescale = rescales.get(operator.outputs[0])
            fused = [alone(operator, rescale)] if rescale else []
            yield (
                operator,
                fused if fused and self._is_int48(operator.outputs[0]) else [*fused, alone(operator)],
            )

    def beginnings(self) -> list[tuple[Operator, Callable[[], bytes]]]:
        """Each operator that may end a graph, with a way to the graph of it and all that come before it."""
        constants = {op.outputs[0] for op in self.operators if op.op in _CONSTANTS}

        def up_to(count: int) -> bytes:
            kept = [op for op in self.operators[:count] if op.op not in _CONSTANTS]
            read = {name for op in kept for name in op.inputs}
            ends = [name for op in kept for name in op.outputs if name not in read or name in self.outputs]
            needed = [op for op in self.operators if op.op in _CONSTANTS and op.outputs[0] in read]
            return self.write([*needed, *kept], [name for name in self.inputs if name in read], ends)

        return [
            (op, partial(up_to, count))
            for count, op in enumerate(self.operators, 1)
            if op.outputs and op.outputs[0] not in constants and not self._is_int48(op.outputs[0])
        ]

    def write(
        self,
        operators: Sequence[Operator],
        inputs: Sequence[str],
        outputs: Sequence[str],
        twins: dict[str, str] | None = None,
    ) -> bytes:
        """A file with these operators. `twins` maps new tensors to old ones of their shape and type."""
        serializer = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        block = serializer.currRegion.currBasicBlock
        used = [*inputs, *(name for operator in operators for name in (*operator.inputs, *operator.outputs))]
        shapes = set(self._block.shapes)
        for name in dict.fromkeys(used):
            if name in shapes:
                shape = self._block.getShapeByName(name)
                block.addShape(name, shape.rank, np.frombuffer(bytes(shape.data), np.int64))
            else:
                tensor = self._block.getTensorByName((twins or {}).get(name, name))
                # The serializer reads packed bytes but writes values, and only as int8 are those the same.
                data = np.frombuffer(bytes(tensor.data), np.int8)
                block.addTensor(name, tensor.shape, ts.DType.INT8, data).setDtype(tensor.dtype)
        for operator in operators:
            attribute = ts.TosaSerializerAttribute()
            op = getattr(ts.Op, operator.op)
            attribute.setAttribute(op, *operator.attributes)
            block.addOperator(op, operator.inputs, operator.outputs, attribute)
        for name in inputs:
            block.addInput(name)
        for name in outputs:
            block.addOutput(name)
        return bytes(serializer.serialize())

    def _is_int48(self, name: str) -> bool:
        return bool(self._block.getTensorByName(name).dtype == ts.DType.INT48)


def _fields(attributes: Any) -> list[Any]:
    """In the order in which the serializer takes them."""
    members = vars(type(attributes)).items()
    return [getattr(attributes, name) for name, member in members if isinstance(member, property)]


def copy_passed_through(data: bytes) -> bytes:
    """With an IDENTITY before each output that is also an input."""
    graph = TosaFile(data)
    copies = {name: f"{name}#copy" for name in graph.outputs if name in graph.inputs}
    if not copies:
        return data
    identities = [Operator("IDENTITY", [old], [new], []) for old, new in copies.items()]
    outputs = [copies.get(name, name) for name in graph.outputs]
    twins = {new: old for old, new in copies.items()}
    return graph.write([*graph.operators, *identities], graph.inputs, outputs, twins)
