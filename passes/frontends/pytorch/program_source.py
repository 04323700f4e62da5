"""An ExportedProgram as a source."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from hilt.passes.base.program import Array

from ..arrays import is_array
from ..source import GraphSource, InputSpec
from .arguments import Arguments, Call
from .copies import snapshot_program
from .exported import (
    arguments_of,
    bound_arguments,
    check_inference,
    placeholders,
    quietly,
    stored_tensors,
    tensor_inputs,
    tensor_outputs,
    written_buffers,
)
from .importer import import_program
from .narrow_floats import is_narrow
from .source import Copy, TorchSource, export, run_model, widened_tensor
from .tensors import to_torch


class _ProgramCopy:
    def __init__(self, program: ExportedProgram, in_float64: bool) -> None:
        self._program, self._stored = program, stored_tensors(program)
        self._run = _InFloat64(program.graph_module).run if in_float64 else program.graph_module
        if in_float64:
            self._stored = {name: widened_tensor(tensor) for name, tensor in self._stored.items()}

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any:
        results = self._run(*arguments_of(self._program, inputs, self._stored))
        self._stored |= {name: x.clone() for name, x in written_buffers(self._program, results).items()}
        return tensor_outputs(self._program, results)

    def buffer(self, name: str) -> torch.Tensor:
        return self._stored[name]


class ExportedSource(TorchSource):
    """It takes its arguments as the module did, or just their tensors in order."""

    inputs: tuple[InputSpec, ...]

    def __init__(self, name: str, program: ExportedProgram) -> None:
        check_inference(program)
        self.name = name
        self._program = program
        self.inputs = tuple(_spec(node) for node in tensor_inputs(program))
        self._narrow_inputs = {
            i: x.dtype for i, x in enumerate(self.inputs) if is_narrow(np.empty(0, x.dtype))
        }

    def snapshot(self) -> GraphSource:
        frozen = copy.copy(self)
        frozen._program = snapshot_program(self._program)
        return frozen

    def flatten(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
        if not kwargs and self._is_in_order(args):
            return args
        return self._form.inputs_in(args, kwargs, "this call")

    def flatten_sample(self, sample: object, like: Sequence[Array], title: str) -> Sequence[object]:
        values = super().flatten_sample(sample, like, title)
        return values if self._is_in_order(values) else self._form.inputs_in_sample(sample, like, title)

    def unflatten(self, inputs: Sequence[Any]) -> Call:
        return self._form.filled(inputs)

    def _is_in_order(self, values: Sequence[object]) -> bool:
        are_tensors = all(is_array(x) or isinstance(x, np.generic | int | float) for x in values)
        return self._form.is_flat or (are_tensors and len(values) == len(self.inputs))

    @cached_property
    def _form(self) -> Arguments:
        leaves = [x for _, spec, x in placeholders(self._program) if spec.kind.name == "USER_INPUT"]
        return Arguments.of(*pytree.tree_unflatten(leaves, self._program.call_spec.in_spec))

    def _import(self, inputs: Sequence[Array]) -> ir.Model:
        program = self._program
        if any(None in (spec.shape or ()) for spec in self.inputs):
            args, kwargs = self.unflatten(list(map(to_torch, inputs)))
            with quietly():
                module = program.module()
            run_model(self.name, lambda: copy.deepcopy(module)(*copy.deepcopy(args), **copy.deepcopy(kwargs)))
            program = export(module, args, kwargs)
        return import_program(self.name, program, tensor_inputs(program), inputs, self._kept)

    def _copy(self, inputs: Sequence[Array] | None = None, *, in_float64: bool = False) -> Copy:
        return _ProgramCopy(self._program, in_float64)


class _InFloat64(torch.fx.Interpreter):
    """Tracing has written float32 into the calls that take a tensor's type, as `x.to(y.dtype)` does."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = torch.fx.node.map_aggregate(
            (args, kwargs), lambda x: torch.float64 if x is torch.float32 else x
        )
        is_check = target is torch.ops.aten._assert_tensor_metadata.default
        return None if is_check else super().call_function(target, args, kwargs)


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
