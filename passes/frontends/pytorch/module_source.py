"""A torch.nn.Module as a source."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype
from torch.export import ExportedProgram

from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array

from ..arrays import as_array
from ..source import GraphSource
from .arguments import Arguments, Call
from .builder import Unmapped
from .converted import is_converted
from .copies import copy_module, protecting, snapshot_module
from .exported import check_inference, op_name, tensor_inputs
from .importer import import_program, import_trace
from .narrow_floats import is_narrow
from .prepared import has_quantizers, make_traceable
from .record import RecorderFault, record
from .source import Copy, TorchSource, export, widened_tensor
from .tensors import to_torch

_MOST_FOR_ONE_THREAD = 1 << 23


@dataclass(frozen=True)
class _ModuleCopy:
    module: torch.nn.Module
    form: Arguments | None

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self.form.filled(inputs) if self.form else (inputs, {})
        return self.module(*args, **kwargs)

    def buffer(self, name: str) -> torch.Tensor:
        return self.module.get_buffer(name)


class ModuleSource(TorchSource):
    """Works on copies in evaluation mode, so the user's module keeps its mode and its state."""

    inputs = None
    _form: Arguments | None = None
    """None where it takes nothing but tensors, in order."""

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

    def taking(self, args: Sequence[object], kwargs: Mapping[str, object]) -> GraphSource:
        called, form = copy.copy(self), Arguments.of(args, kwargs)
        called._form, called._read_only = None if form.is_flat else form, None
        arrays = [
            as_array(x, path) for x, path in zip(form.inputs_in(args, kwargs, ""), form.paths, strict=True)
        ]
        typed = [np.empty(0, self.float_dtype if x.dtype == np.float64 else x.dtype) for x in arrays]
        called._narrow_inputs = {position: x.dtype for position, x in enumerate(typed) if is_narrow(x)}
        return called

    def flatten(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
        if self._form is None and not kwargs:
            return args
        return self._form_for(args).inputs_in(args, kwargs, "this call")

    def flatten_sample(self, sample: object, like: Sequence[Array], title: str) -> Sequence[object]:
        if self._form is None:
            return super().flatten_sample(sample, like, title)
        return self._form.inputs_in_sample(sample, like, title)

    def unflatten(self, inputs: Sequence[Array]) -> Call:
        return self._form_for(inputs).filled(inputs)

    def input_names(self) -> Sequence[str]:
        return self._form.paths if self._form else []

    def _form_for(self, inputs: Sequence[object]) -> Arguments:
        return self._form or Arguments.of([...] * len(inputs), {})

    def _step(self, model: Copy, inputs: Sequence[torch.Tensor]) -> list[Array]:
        with protecting(self._original), _threads_for(self._size + sum(x.numel() for x in inputs)):
            return super()._step(model, inputs)

    def _copy(self, inputs: Sequence[Array] | None = None, *, in_float64: bool = False) -> Copy:
        only_reads = inputs is not None and _signature(self._in_own_types(inputs)) == self._read_only
        module, tensors = copy_module(self._module, "state" if only_reads else "nothing")
        for tensor in tensors if in_float64 else ():
            tensor.data = widened_tensor(tensor.data)
        return _ModuleCopy(module, self._form)

    def _import(self, inputs: Sequence[Array]) -> ir.Model:
        with protecting(self._original):
            try:
                return self._import_recorded(inputs)
            except Unmapped as error:
                if is_converted(self._module):
                    self._run_untouched(inputs)
                    reason = f"hilt cannot record it, and torch.export traces no converted model: {error}"
                    cure = "Pass the model from before `convert`, or quantize it with PT2E."
                    raise UnsupportedModel("hilt", [Refusal("model", self.name, reason)], cure) from None
            except RecorderFault as fault:
                _warn_once(str(fault))
            return self._import_exported(inputs)

    def _import_recorded(self, inputs: Sequence[Array]) -> ir.Model:
        module, held = copy_module(self._module, "state")
        make_traceable(module)
        with _threads_for(self._size + sum(array.size for array in inputs)):
            trace = record(module, held, [to_torch(array) for array in inputs], self._form_for(inputs))
        self._read_only = None if has_quantizers(module) else _signature(inputs)
        return import_trace(self.name, trace, inputs, self._kept)

    def _run_untouched(self, inputs: Sequence[Array]) -> None:
        """If the inputs are at fault, this says so."""
        self._step(self._copy(), list(map(to_torch, inputs)))

    def _import_exported(self, inputs: Sequence[Array]) -> ir.Model:
        tensors = [to_torch(array) for array in inputs]
        try:
            program, fixed = self._export_with_scalars(tensors)
        except UnsupportedModel:
            self._run_untouched(inputs)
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

        def exported(fixed: set[int]) -> ExportedProgram:
            arguments = [x.item() if position in fixed else x for position, x in enumerate(tensors)]
            # Its tensors have no memory, so torch.export writes to no parameter.
            make_traceable(module := copy_module(self._module, "parameters")[0])
            return export(module, *self._form_for(tensors).filled(arguments))

        def attempt(fixed: set[int]) -> ExportedProgram | None:
            with suppress(UnsupportedModel):
                program = exported(fixed)
                return None if _reads_scalar_input(program) else program
            return None

        if scalars and (found := attempt(set())):
            return found, set()
        program, fixed = exported(scalars), scalars
        for position in sorted(scalars):
            if len(fixed) > 1 and (found := attempt(fixed - {position})):
                program, fixed = found, fixed - {position}
        return program, fixed


@cache
def _warn_once(fault: str) -> None:
    warnings.warn(
        f"hilt's recorder failed on PyTorch {torch.__version__} ({fault}), so hilt uses torch.export, which "
        "gives the same results but takes seconds longer; this is a fault of hilt's, so please report it",
        RuntimeWarning,
        stacklevel=1,
    )


def _signature(inputs: Sequence[Array]) -> list[Any]:
    return [(array.shape, array.dtype) for array in inputs]


@contextmanager
def _threads_for(size: int) -> Iterator[None]:
    """After a small model, PyTorch's idle threads would spin for longer than the rest of its check takes."""
    threads = torch.get_num_threads()
    if threads == 1 or size > _MOST_FOR_ONE_THREAD:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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
