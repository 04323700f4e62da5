"""Mappings that are written in PyTorch, as calls of other ops. They run on tensors without values."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype
from torch.utils import _pytree as pytree

from hilt.passes.graph.helpers import shape_of

from .builder import Builder, Unmapped, Value, mapping_of, maps, onnx_type_of, typed
from .exported import EagerDispatchMode, quietly, results_of, schema_of, with_defaults
from .tensors import to_numpy

_F = TypeVar("_F", bound=Callable[..., Any])


def composes(*overloads: str) -> Callable[[_F], _F]:
    """Register a function that takes the op's arguments, in its schema's order, and calls other ops."""

    def register(function: _F) -> _F:
        maps(*overloads)(partial(composed, function))
        return function

    return register


def decomposes(*overloads: str) -> None:
    """Register ops that become the parts into which PyTorch itself splits them."""
    for each in overloads:
        composes(each)(partial(_in_parts_by_name, each))


def composed(function: Callable[..., Any], g: Builder, *arguments: Any) -> list[Value]:
    """The results of `function`, in the types and shapes of those of the call that `g` builds."""
    tracer = _Tracer(g)
    with torch.inference_mode(), quietly():
        blanks = pytree.tree_map_only(Value, tracer.blank, arguments)
        with tracer:
            results = zip(results_of(function(*blanks)), g.examples, strict=False)
            conformed = [x.to(example.dtype).reshape(example.shape) for x, example in results]
    return list(map(tracer.value, conformed))


def _in_parts_by_name(overload: str, *arguments: Any) -> Any:
    name, _, variant = overload.partition(".")
    op = getattr(getattr(torch.ops.aten, name), variant or "default")
    pairs = list(zip(schema_of(op).arguments, arguments, strict=True))
    keywords = {each.name: x for each, x in pairs if each.kwarg_only}
    return _in_parts(op, *(x for each, x in pairs if not each.kwarg_only), **keywords)


def _in_parts(op: Any, *args: Any, **kwargs: Any) -> Any:
    parts = _decompositions()
    result = parts[op](*args, **kwargs) if op in parts else op.decompose(*args, **kwargs)
    if result is NotImplemented:
        raise Unmapped
    return result


_decompositions = cache(torch.export.default_decompositions)


class _Tracer(EagerDispatchMode):
    """Tensors on the meta device stand for values of the graph. Those on the CPU are constants."""

    def __init__(self, g: Builder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._g = g
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}

    def blank(self, value: Value) -> torch.Tensor:
        tensor = torch.empty(shape_of(value), dtype=to_torch_dtype(onnx_type_of(value)), device="meta")
        self._values[id(tensor)] = tensor, value
        return tensor

    def value(self, tensor: torch.Tensor) -> Value:
        if not tensor.is_meta:
            return self._g.constant(to_numpy(tensor.contiguous()), from_torch_dtype(tensor.dtype))
        if id(tensor) not in self._values:
            raise Unmapped
        return self._values[id(tensor)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not any(isinstance(x, torch.Tensor) and x.is_meta for x in pytree.tree_leaves((args, kwargs))):
            return func(*args, **(kwargs | {"device": "cpu"} if kwargs.get("device") else kwargs))
        if (mapping := mapping_of(func)) is None:
            with self:
                return _in_parts(func, *args, **kwargs)
        if schema_of(func).is_mutable:  # which would have to reach every view of the tensor
            raise Unmapped
        blank_args, blank_kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        try:
            result = func(*blank_args, **blank_kwargs)
        except (NotImplementedError, RuntimeError) as error:  # such as a type that this step lacks
            raise Unmapped from error
        arguments = pytree.tree_map_only(torch.Tensor, self.value, with_defaults(func, args, kwargs))
        values = results_of(mapping(self._g.part(result), *arguments.values()))
        for tensor, value in zip(results_of(result), values, strict=False):
            if isinstance(value, Value):
                self._values[id(tensor)] = tensor, typed(value, tensor)
        return result
