"""The records of an ExecuTorch program, and of its delegates for an Ethos-U."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import InputError, Refusal, Refused, UnsupportedModel
from hilt.passes.base.program import Array, Port, Program, Segment
from hilt.passes.cutting.steps import Step, program_of
from hilt.passes.frontends.executorch import kernels
from hilt.passes.frontends.executorch.ethosu import Stream, read_stream
from hilt.passes.frontends.executorch.file import PteFile
from hilt.passes.frontends.executorch.plan import Plan, Slot, plan_of
from hilt.passes.frontends.executorch.tables import parsing
from hilt.passes.frontends.executorch.values import Tensor, tensors_in

from .format import Format, RawPorts

_ON_THE_CPU = "ExecuTorch runs it on the CPU"


class _Compiled(Format):
    is_compiled = True

    def usual_target(self, is_quantized: bool) -> str:
        return "corstone-300:model"

    def reference(self, segment: Segment, model_name: str) -> None:
        return None


class _Delegate(_Compiled):
    name, title, suffix = "ethosu", "EthosUBackend", "ethosu.bin"

    def describe(self, is_quantized: bool) -> str:
        return "a delegate for an Ethos-U"

    def stream(self, segment: Segment) -> Stream:
        with parsing(Path("program.pte")):
            return read_stream(segment.data)


class _Program(_Compiled):
    """The entry of the whole is its method. That of a host's step has the step's number before it."""

    name, title, suffix = "pte", "ExecuTorch", "pte"
    steps_from_source = 4

    def describe(self, is_quantized: bool) -> str:
        return "an ExecuTorch program"

    def require_fit(self, segment: Segment, capabilities: Capabilities, model_name: str) -> None:
        """That is a matter of each delegate."""

    def has_state(self, segment: Segment) -> bool:
        return any(slot != last for slot, last in plan_of(segment.data, segment.entry).last_writes.items())

    def parts(self, segment: Segment) -> Program:
        plan = plan_of(segment.data, segment.entry)
        inputs, outputs = _slots(plan.inputs, segment.inputs), _slots(plan.outputs, segment.outputs)
        needed = {index: plan.steps[index] for index in plan.needed_for(outputs)}
        on_host = [Refusal(*x.origin[::-1], _ON_THE_CPU) for x in needed.values() if x.kernel and x.origin]
        if not any(isinstance(step.work, Segment) for step in needed.values()):
            cure = (
                "It has no delegate, which leaves the device nothing to run. Lower it with Arm's partitioner."
            )
            raise UnsupportedModel("hilt", on_host or [Refusal("method", segment.entry, "it is empty")], cure)
        _require_kernels(plan, list(needed))
        if plan.reads_parts:
            reason = (
                "it reads a part of a tensor in place, which hilt does not follow, or the file is damaged"
            )
            raise UnsupportedModel("hilt", [Refusal("method", segment.entry, reason)], "Export it again.")
        # The state's last write is to where the next run reads it.
        first = {last: slot for slot, last in plan.last_writes.items()}
        steps = [
            Step(
                _segment(segment, index),
                [first.get(slot, slot) for slot in step.reads],
                [first.get(slot, slot) for slot in step.writes],
            )
            for index, step in needed.items()
        ]
        outputs = [first.get(slot, slot) for slot in outputs]
        return program_of(
            segment, inputs, steps, outputs, lambda slot: plan.state[slot].first_value(), on_host
        )

    def raw_ports(self, segment: Segment) -> RawPorts:
        return _MethodPorts(segment)

    def run_on_host(self, segment: Segment, inputs: Sequence[Array]) -> Sequence[Array]:
        index, _, method = segment.entry.partition(" ")
        work = plan_of(segment.data, method).steps[int(index)].work
        assert not isinstance(work, Segment)
        return work(inputs)


class _MethodPorts(RawPorts):
    """A method may take real numbers and another order of axes, where its ports have neither."""

    def __init__(self, segment: Segment) -> None:
        with parsing(path := Path("program.pte")):
            file = PteFile(path, memoryview(segment.data))
            self._method, first = file.method(segment.entry), file.method_names[0]
        if segment.entry != first:
            refusal = Refusal("method", segment.entry, f"a runner runs a program's first method, {first}")
            raise UnsupportedModel(
                "hilt", [refusal], "Export this one by itself, or check it without a runner."
            )
        self._segment = segment
        self._names = [port.name for port, _ in plan_of(segment.data, segment.entry).outputs]
        self.output_sizes = [x.nbytes if isinstance(x, Tensor) else None for x in self._method.outputs]

    def packed(self, inputs: Sequence[Array]) -> list[bytes | None]:
        given = map(Port.from_device, self._segment.inputs, inputs)
        return [
            x.stored(next(given)).tobytes() if isinstance(x, Tensor) else None for x in self._method.inputs
        ]

    def unpacked(self, outputs: Sequence[bytes]) -> list[Array]:
        each = zip(self._names, tensors_in(list(self._method.outputs)), outputs, strict=True)
        found = {name: x.logical(np.frombuffer(data, x.dtype)).copy() for name, x, data in each}
        return [_on_grid(port, found[port.name]) for port in self._segment.outputs]


def _on_grid(port: Port, output: Array) -> Array:
    """The integers that the runtime has dequantized. A NaN, which none gives, counts as the furthest off."""
    return port.to_device(np.nan_to_num(output, nan=np.inf)) if output.dtype != port.device_dtype else output


def _slots(known: Sequence[tuple[Port, Slot]], ports: Sequence[Port]) -> list[Slot]:
    """A bundle's ports may not be its program's."""
    slots = {(port.name, port.shape, port.device_dtype): slot for port, slot in known}
    try:
        return [slots[port.name, port.shape, port.device_dtype] for port in ports]
    except KeyError as error:
        raise InputError(f"the program has no port {error}; write the bundle again") from None


def _segment(file: Segment, index: int) -> Segment:
    step = plan_of(file.data, file.entry).steps[index]
    title = "{} ({})".format(*step.origin) if step.origin else ""
    if isinstance(step.work, Segment):
        return replace(step.work, compiler=file.compiler, title=title)
    entry, origins = f"{index} {file.entry}", (step.origin,)
    return Segment(file.format, file.data, (), (), on_device=False, origins=origins, entry=entry, title=title)


def _require_kernels(plan: Plan, indices: Sequence[int]) -> None:
    refusals = []
    for step in (plan.steps[index] for index in indices):
        if step.kernel and step.origin:
            try:
                kernels.require_runnable(step.kernel)
            except Refused as refused:
                refusals.append(Refusal(*step.origin[::-1], str(refused)))
    if refusals:
        raise UnsupportedModel("hilt", refusals, "Delegate these kernels, or export the model without them.")


PTE, DELEGATE = _Program(), _Delegate()
