"""What modules and exported programs have in common as sources."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from traceback import walk_tb
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.base.storage import DType

from ..arrays import converted_to
from ..files import first_line
from ..source import GraphSource
from .exported import EagerDispatchMode, quietly
from .importer import state_of, unkept_state_of
from .narrow_floats import hold_in_float32, is_narrow, widened
from .outputs import Kept
from .tensors import to_numpy, to_torch

_UNKEPT = (
    "a run changes it, and only a buffer that keeps its shape and type lasts from run to run; "
    "make it such a buffer with register_buffer"
)


class Copy(Protocol):
    """A copy of the model, which keeps what its runs write."""

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any: ...

    def buffer(self, name: str) -> torch.Tensor: ...


class _Collector(EagerDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.results: list[torch.Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.results += [
            leaf.clone() for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)
        ]
        return result


class TorchSource(GraphSource):
    framework = "PyTorch"
    _kept = Kept()
    _narrow_inputs: Mapping[int, DType] = {}
    _narrow_outputs: Mapping[int, DType] = {}
    """By position, the types that the graph has as float32."""

    _imported: tuple[Sequence[Array], ir.Model] | None = None
    """What `initial_state` has had to import, until the lowering asks for it."""

    @abstractmethod
    def _import(self, inputs: Sequence[Array]) -> ir.Model:
        """`inputs` are the model's own, in its own types."""

    @abstractmethod
    def _copy(self, inputs: Sequence[Array] | None = None, *, in_float64: bool = False) -> Copy:
        """If it is for one run, that run's inputs may spare some copying."""

    def keeping(self, outputs: Sequence[str | int]) -> GraphSource:
        narrowed = copy.copy(self)
        narrowed._kept = self._kept.narrowed(outputs)
        return narrowed

    def held(self, position: int, array: Array, label: str) -> Array:
        if (dtype := self._narrow_inputs.get(position)) is None:
            if is_narrow(array):
                raise InputError(f"{label} is {array.dtype}, and was of another type at first; convert it")
            return array
        return widened(converted_to(array, dtype, None, label))

    def presented(self, outputs: Sequence[Array]) -> list[Array]:
        own = outputs[: len(outputs) - len(self.state)]
        with np.errstate(all="ignore"):
            return [x.astype(self._narrow_outputs.get(i, x.dtype), copy=False) for i, x in enumerate(own)]

    def initial_state(self, inputs: Sequence[Array]) -> list[Array]:
        self._imported = inputs, (model := self._in_float32(inputs))
        return [widened(array) for array in state_of(model).values()]

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        own, (earlier, self._imported) = inputs[: len(inputs) - len(self.state)], (self._imported, None)
        if earlier and list(map(id, earlier[0])) == list(map(id, own)):
            return earlier[1]
        return self._in_float32(own)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run_once(self._copy(inputs), inputs, lambda tensor: tensor)

    def stepper(self) -> Callable[[Sequence[Array]], list[Array]]:
        model = self._copy()
        return lambda inputs: self._step(model, list(map(to_torch, self._in_own_types(inputs))))

    def intermediates(self, inputs: Sequence[Array]) -> list[Array]:
        with _Collector() as collector:
            self.run(inputs)
        return [_array(tensor) for tensor in collector.results if not tensor.is_complex()]

    def run_in_float64(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The outputs of a copy whose float state and inputs are float64. None if that cannot run."""
        try:
            return self._run_once(self._copy(in_float64=True), inputs, widened_tensor)
        except (InputError, RuntimeError):
            return None

    def _in_float32(self, inputs: Sequence[Array]) -> ir.Model:
        model = self._import(self._in_own_types(inputs))
        self.state = list(state_of(model))
        self.unkept_state = next((Refusal("state", name, _UNKEPT) for name in unkept_state_of(model)), None)
        declared = [value.dtype for value in model.graph.outputs]
        narrow = hold_in_float32(model)
        self._narrow_outputs = {
            i: dtype.numpy() for i, dtype in enumerate(declared) if dtype and dtype in narrow
        }
        self.precision = "bf16" if ir.DataType.BFLOAT16 in narrow else "fp32"
        return model

    def _in_own_types(self, inputs: Sequence[Array]) -> list[Array]:
        return [x.astype(self._narrow_inputs.get(i, x.dtype), copy=False) for i, x in enumerate(inputs)]

    def _run_once(
        self, model: Copy, inputs: Sequence[Array], convert: Callable[[torch.Tensor], torch.Tensor]
    ) -> list[Array]:
        tensors = [convert(to_torch(array)) for array in self._in_own_types(inputs)]
        count = len(tensors) - len(self.state)
        for name, tensor in zip(self.state, tensors[count:], strict=True):
            model.buffer(name).data.copy_(tensor)
        return [*self._step(model, tensors[:count]), *(_array(model.buffer(name)) for name in self.state)]

    def _step(self, model: Copy, inputs: Sequence[torch.Tensor]) -> list[Array]:
        return [_array(tensor) for _, tensor in self._kept.among(run_model(self.name, lambda: model(inputs)))]


def _array(tensor: torch.Tensor) -> Array:
    return widened(to_numpy(tensor.dequantize() if tensor.is_quantized else tensor).copy())


def widened_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def run_model(name: str, call: Callable[[], Any]) -> list[torch.Tensor]:
    with torch.no_grad(), torch.random.fork_rng(devices=[]), quietly():
        state = torch.get_rng_state()
        try:
            result = call()
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"PyTorch cannot run {name} on these inputs ({first_line(error)}); "
                "check their count, shapes and types"
            ) from error
        if not torch.equal(state, torch.get_rng_state()):
            raise InputError(
                f"{name} draws random numbers even in evaluation mode, so it has no reference; "
                "give dropout `training=self.training`, and pass noise as an input"
            )
    outputs = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    if not outputs:
        raise InputError(f"{name} returns no tensor; return tensors, or tuples, lists or dicts of them")
    return outputs


def export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), quietly():
            return torch.export.export(module, args, kwargs, strict=False)
    except Exception as error:
        paths = {id(child): (path, type(child).__name__) for path, child in module.named_modules()}
        callers = [id(frame.f_locals.get("self")) for frame, _ in walk_tb(error.__traceback__)]
        path, kind = next((paths[key] for key in reversed(callers) if key in paths), paths[id(module)])
        reason = f"torch.export cannot trace it: {first_line(error)}"
        raise UnsupportedModel("hilt", [Refusal(kind, path or "model", reason)]) from error
