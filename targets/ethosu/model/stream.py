"""Decodes a command stream once into operations, and runs them in order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hilt.passes.base.lru import Lru

from ..npu import Npu
from .commands import Command, commands_from
from .core import Core, Operation
from .feature_map import RUN_VALUES
from .memory import INTERNAL, Memory, internal_size
from .registers import Fault, Registers
from .u55 import U55Core
from .u85 import U85Core

_CORES: dict[str, type[Core]] = {"u55": U55Core, "u65": U55Core, "u85": U85Core}

# Each operation finishes before the next starts, so there is nothing to wait for.
_WITHOUT_EFFECT = ("NPU_OP_IRQ", "NPU_OP_DMA_WAIT", "NPU_OP_KERNEL_WAIT", "NPU_OP_PMU_MASK")

_OPERATION_BYTES = 4000
"""About what Python needs for one decoded operation."""

MOST_BRANCHES = 100_000
"""In one run. A stream that passes this many is taken to loop for ever."""

_Values = frozenset[tuple[str, int]]
"""Of the registers."""


@dataclass(frozen=True)
class _Block:
    """The operations from some offset to the next BRANCH or STOP."""

    operations: list[tuple[Command, Operation]]
    branch: Command | None = None
    values: _Values = frozenset()
    """At the branch."""


def read_commands(stream: bytes, npu: Npu) -> Iterator[Command]:
    """The commands before the first STOP."""
    return commands_from(stream, 0, _CORES[npu.family].names)


class CommandStream:
    """A decoded stream. It can run any number of times; weights are decoded when first met."""

    def __init__(self, stream: bytes, npu: Npu) -> None:
        self._stream, self._npu, self._core = stream, npu, _CORES[npu.family]()
        self._blocks: dict[tuple[int, _Values], _Block] = {}
        """Registers keep their values across a branch, so a block is decoded for each way into it."""

        self._first = self._block(0, frozenset())

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        weights = sum(
            each.values.nbytes + sum(map(len, each.encoded)) for each in self._core.weights.values()
        )
        operations = sum(len(block.operations) for block in self._blocks.values())
        return weights + _OPERATION_BYTES * operations + sum(plan.nbytes for plan in self._core.plans)

    def run(self, memory: Memory) -> None:
        if INTERNAL not in memory.regions:
            memory.attach(INTERNAL, np.empty(internal_size(self._npu), np.uint8))
        memory.fill(INTERNAL, 0)
        block, branches, buffer_size = self._first, 0, np.setbufsize(RUN_VALUES)
        try:
            while True:
                for command, operation in block.operations:  # noqa: B007  (for the error)
                    operation(memory)
                if not block.branch:
                    return
                command, branches = block.branch, branches + 1
                if branches > MOST_BRANCHES:
                    raise Fault(f"it has not stopped after {MOST_BRANCHES:,} branches")
                block = self._block(self._destination(command), block.values)
        except Fault as fault:
            raise command.error(fault) from None
        finally:
            np.setbufsize(buffer_size)
            self._core.reset()

    def _destination(self, branch: Command) -> int:
        is_conditional, target = branch.value >> 32 & 1, branch.value & 0xFFFFFFFF
        if is_conditional and not self._core.condition:
            return branch.offset + 8
        if target % 4 or target >= len(self._stream):
            raise Fault(f"its target, {target}, is no word of the stream's {len(self._stream)} bytes")
        return target

    def _block(self, offset: int, values: _Values) -> _Block:
        if (offset, values) not in self._blocks:
            self._blocks[offset, values] = self._decode(offset, dict(values))
        return self._blocks[offset, values]

    def _decode(self, offset: int, values: dict[str, int]) -> _Block:
        registers, operations = Registers(self._npu, values), list[tuple[Command, Operation]]()
        for command in commands_from(self._stream, offset, self._core.names):
            if command.name.startswith("NPU_SET_"):
                values[command.name.removeprefix("NPU_SET_")] = command.value
            elif command.name == "NPU_OP_BRANCH":
                return _Block(operations, command, frozenset(values.items()))
            elif command.name not in _WITHOUT_EFFECT:
                try:
                    operation = self._core.decode(command, registers)
                except Fault as fault:
                    raise command.error(fault) from None
                if operation is None:
                    raise command.error(Fault("the model lacks this command"))
                operations.append((command, operation))
        return _Block(operations)


_streams = Lru[CommandStream](most_values=8, most_bytes=32 << 20)


def run_stream(stream: bytes, npu: Npu, memory: Memory) -> None:
    """The streams that ran last stay decoded, so that running one again is quick."""
    decoded = _streams.get((stream, npu)) or CommandStream(stream, npu)
    decoded.run(memory)
    _streams.put((stream, npu), decoded, decoded.nbytes)
