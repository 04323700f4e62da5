"""PyTorch modules and exported programs as sources."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array

from ..files import damaged, first_line
from ..source import GraphSource, InputSpec, Outputs
from .builder import Unmapped
from .copies import copy_module, protecting, snapshot_module, snapshot_program
from .exported import (
    arguments_of,
    bound_arguments,
    check_inference,
    op_name,
    placeholders,
    quietly,
    tensor_inputs,
    tensor_outputs,
)
from .importer import import_program, import_trace
from .outputs import Kept
from .record import EagerDispatchMode, RecorderFault, record
from .tensors import to_numpy, to_torch

_MOST_FOR_ONE_THREAD = 1 << 23


def open_model(model: torch.nn.Module | ExportedProgram, outputs: Outputs | None = None) -> GraphSource:
    source = (
        ExportedSource("ExportedProgram", model)
        if isinstance(model, ExportedProgram)
        else ModuleSource(model)
    )
    return source.keeping(outputs) if outputs else source


def open_archive(path: Path, data: bytes, outputs: Outputs | None = None) -> GraphSource:
    try:
        with quietly():
            program = torch.export.load(BytesIO(data))
    except Exception as error:  # torch reports a bad archive with errors of every kind.
        raise damaged(path, f"PyTorch {torch.__version__} cannot load it") from error
    source = ExportedSource(path.stem, program)
    return source.keeping(outputs) if outputs else source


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


class _TorchSource(GraphSource):
    framework = "PyTorch"
    _kept = Kept()

    def keeping(self, outputs: Sequence[str | int]) -> GraphSource:
        narrowed = copy.copy(self)
        narrowed._kept = self._kept.narrowed(outputs)
        return narrowed

    def intermediates(self, inputs: Sequence[Array]) -> list[Array]:
        with _Collector() as collector:
            self.run(inputs)
        return [to_numpy(tensor) for tensor in collector.results if not tensor.is_complex()]

    def run_in_float64(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The outputs of a copy whose float state and inputs are float64. None if that cannot run."""
        try:
            return self._run_widened([_widened(to_torch(array)) for array in inputs])
        except (InputError, RuntimeError):
            return None

    @abstractmethod
    def _run_widened(self, inputs: Sequence[torch.Tensor]) -> list[Array]: ...

    def _outputs(self, call: Callable[[], Any]) -> list[Array]:
        return [to_numpy(tensor).copy() for _, tensor in self._kept.among(_run(self.name, call))]


class ModuleSource(_TorchSource):
    """Works on copies in evaluation mode, so the user's module keeps its mode and its state."""

    inputs = None

    def __init__(self, module: torch.nn.Module) -> None:
        self._module: torch.nn.Module = getattr(module, "_orig_mod", module)  # Undoes torch.compile.
        self._original = self._module
        """The user's, even in a snapshot."""

        self.name = type(self._module).__name__
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError(
                "the model is TorchScript, which torch.export cannot read; pass the plain module"
            )
        self._read_only: list[Any] | None = None
        """Shapes and types of inputs on which a record showed that the module writes none of its tensors."""

        parameters = dict(module.named_parameters())
        for name, tensor in (*parameters.items(), *module.named_buffers()):
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise InputError(
                    f"'{name}' of {self.name} has no values yet; load its weights, or run a lazy module once"
                )
        self._size = sum(parameter.numel() for parameter in parameters.values())
        dtypes = {parameter.dtype for parameter in parameters.values() if parameter.is_floating_point()}
        if len(dtypes) == 1:
            self.float_dtype = from_torch_dtype(dtypes.pop()).numpy()

    def snapshot(self) -> GraphSource:
        frozen = copy.copy(self)
        # The module may have changed since it was recorded.
        frozen._module, frozen._read_only = snapshot_module(self._module), None
        return frozen

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        with protecting(self._original):
            try:
                return self._import_recorded(inputs)
            except Unmapped:
                pass
            except RecorderFault as fault:
                _warn_once(str(fault))
            return self._import_exported(inputs)

    def _import_recorded(self, inputs: Sequence[Array]) -> ir.Model:
        with _threads_for(self._size, inputs):
            trace = record(*copy_module(self._module, "state"), [to_torch(array) for array in inputs])
        self._read_only = _signature(inputs)
        return import_trace(self.name, trace, inputs, self._kept)

    def _import_exported(self, inputs: Sequence[Array]) -> ir.Model:
        tensors = [to_torch(array) for array in inputs]
        try:
            program, fixed = self._export_with_scalars(tensors)
        except UnsupportedModel:
            self.run(inputs)  # If the inputs are at fault, this says so.
            raise
        check_inference(program)
        fed = iter(tensor_inputs(program))
        nodes = [None if position in fixed else next(fed) for position in range(len(inputs))]
        return import_program(self.name, program, nodes, inputs, self._kept)

    def _export_with_scalars(self, tensors: Sequence[torch.Tensor]) -> tuple[ExportedProgram, set[int]]:
        """A scalar that gives an axis, a size or a flag has to be known while tracing. Others stay inputs.

        Also returns the positions of those that became constants.
        """
        scalars = {position for position, x in enumerate(tensors) if not x.ndim and not x.is_floating_point()}

        def export(fixed: set[int]) -> ExportedProgram:
            arguments = tuple(x.item() if position in fixed else x for position, x in enumerate(tensors))
            # Its tensors have no memory, so torch.export writes to no parameter.
            return _export(copy_module(self._module, "parameters")[0], arguments, {})

        def attempt(fixed: set[int]) -> ExportedProgram | None:
            with suppress(UnsupportedModel):
                program = export(fixed)
                return None if _reads_scalar_input(program) else program
            return None

        if scalars and (found := attempt(set())):
            return found, set()
        program, fixed = export(scalars), scalars
        for position in sorted(scalars):
            if len(fixed) > 1 and (found := attempt(fixed - {position})):
                program, fixed = found, fixed - {position}
        return program, fixed

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        module, _ = copy_module(self._module, "state" if _signature(inputs) == self._read_only else "nothing")
        with protecting(self._original), _threads_for(self._size, inputs):
            return self._outputs(lambda: module(*map(to_torch, inputs)))

    def _run_widened(self, inputs: Sequence[torch.Tensor]) -> list[Array]:
        module, tensors = copy_module(self._module, "nothing")
        for tensor in tensors:
            tensor.data = _widened(tensor.data)
        with protecting(self._original):
            return self._outputs(lambda: module(*inputs))


class ExportedSource(_TorchSource):
    inputs: tuple[InputSpec, ...]

    def __init__(self, name: str, program: ExportedProgram) -> None:
        check_inference(program)
        self.name = name
        self._program = program
        self.inputs = tuple(_spec(node) for node in tensor_inputs(program))

    def snapshot(self) -> GraphSource:
        frozen = copy.copy(self)
        frozen._program = snapshot_program(self._program)
        return frozen

    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        program = self._program
        if any(None in (spec.shape or ()) for spec in self.inputs):
            fed = iter(map(to_torch, inputs))
            flat = [
                next(fed) if value is ... else value
                for _, spec, value in placeholders(program)
                if spec.kind.name == "USER_INPUT"
            ]
            args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
            with quietly():
                module = program.module()
            _run(self.name, lambda: copy.deepcopy(module)(*copy.deepcopy(args), **copy.deepcopy(kwargs)))
            program = _export(module, args, kwargs)
        return import_program(self.name, program, tensor_inputs(program), inputs, self._kept)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        arguments = arguments_of(self._program, map(to_torch, inputs))
        return self._outputs(lambda: tensor_outputs(self._program, self._program.graph_module(*arguments)))

    def _run_widened(self, inputs: Sequence[torch.Tensor]) -> list[Array]:
        arguments = pytree.tree_map_only(torch.Tensor, _widened, arguments_of(self._program, inputs))
        interpreter = _InFloat64(self._program.graph_module)
        return self._outputs(lambda: tensor_outputs(self._program, interpreter.run(*arguments)))


class _InFloat64(torch.fx.Interpreter):
    """Tracing has written float32 into the calls that take a tensor's type, as `x.to(y.dtype)` does."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = torch.fx.node.map_aggregate(
            (args, kwargs), lambda x: torch.float64 if x is torch.float32 else x
        )
        is_check = target is torch.ops.aten._assert_tensor_metadata.default
        return None if is_check else super().call_function(target, args, kwargs)


@cache
def _warn_once(fault: str) -> None:
    warnings.warn(
        f"hilt's recorder failed on PyTorch {torch.__version__} ({fault}), so hilt uses torch.export, which "
        "gives the same results but takes seconds longer; this is a fault of hilt's, so please report it",
        RuntimeWarning,
        stacklevel=1,
    )


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def _signature(inputs: Sequence[Array]) -> list[Any]:
    return [(array.shape, array.dtype) for array in inputs]


@contextmanager
def _threads_for(weights: int, inputs: Sequence[Array]) -> Iterator[None]:
    """After a small model, PyTorch's idle threads would spin for longer than the rest of its check takes."""
    threads = torch.get_num_threads()
    if threads == 1 or weights + sum(array.size for array in inputs) > _MOST_FOR_ONE_THREAD:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _run(name: str, call: Callable[[], Any]) -> list[torch.Tensor]:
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


def _export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), quietly():
            return torch.export.export(module, args, kwargs, strict=False)
    except Exception as error:
        paths = {id(child): (path, type(child).__name__) for path, child in module.named_modules()}
        callers = [id(frame.f_locals.get("self")) for frame, _ in walk_tb(error.__traceback__)]
        path, kind = next((paths[key] for key in reversed(callers) if key in paths), paths[id(module)])
        reason = f"torch.export cannot trace it: {first_line(error)}"
        raise UnsupportedModel("hilt", [Refusal(kind, path or "model", reason)]) from error


def _reads_scalar_input(program: ExportedProgram) -> bool:
    """Whether it works a Python number out from its integer scalar inputs alone."""
    from_scalars, from_data = set[torch.fx.Node](), set[torch.fx.Node]()
    for node in tensor_inputs(program):
        is_scalar = not node.meta["val"].ndim and not node.meta["val"].is_floating_point()
        (from_scalars if is_scalar else from_data).add(node)
    for node in program.graph.nodes:
        for found in (from_scalars, from_data):
            if not found.isdisjoint(node.all_input_nodes):
                found.add(node)
    return any(
        op_name(node) in ("aten.item", "aten._local_scalar_dense") for node in from_scalars - from_data
    )


def _spec(node: torch.fx.Node) -> InputSpec:
    example = node.meta["val"]
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    dtype: np.dtype[Any] = from_torch_dtype(example.dtype).numpy()
    rows = [
        bound_arguments(user)["weight"].meta["val"].shape[0]
        for user in node.users
        if user.target is torch.ops.aten.embedding.default
    ]
    return InputSpec(node.name, dtype, shape, range(min(rows)) if rows else None)
