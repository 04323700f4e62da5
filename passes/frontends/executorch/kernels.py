"""A method's other kernels, on the host. PyTorch has the portable ones, under the same names."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from hilt.passes.base.errors import InputError, Refused
from hilt.passes.base.program import Array

from ..files import first_line
from .file import Kernel
from .values import Tensor, Value, tensors_in

_VIEW = "executorch_prim::et_view"
_COPIES = ("dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order")
_EMPTY = "dim_order_ops::_empty_dim_order"
_LIBRARIES = ("aten", "quantized_decomposed")
_OUTSIDE_EFFECTS = ("from_file",)


def written_by(call: Kernel) -> list[Tensor]:
    """An in-place kernel has no `out` among its arguments."""
    results = tensors_in(call.result)
    return list(dict.fromkeys(results + tensors_in(call.arguments[0]) * _is_in_place(call)))


def read_by(call: Kernel) -> list[Tensor]:
    given = list(call.arguments)
    outs = [] if _is_in_place(call) else tensors_in(call.result)
    # An `out` may be the very value of an operand, so only the last arguments count as outs.
    while given and outs and tensors_in(given[-1]) and set(tensors_in(given[-1])) <= set(outs):
        outs = [each for each in outs if each not in tensors_in(given[-1])]
        given.pop()
    return list(dict.fromkeys(x for each in given for x in tensors_in(each) if not x.is_constant))


def require_runnable(call: Kernel) -> None:
    """Raises `Refused`, with the reason."""
    if not tensors_in(call.result) or not call.arguments:
        raise Refused("it gives no tensor, and hilt follows only methods whose sizes are fixed")
    if call.name in (_VIEW, *_COPIES, _EMPTY):
        sizes = {each.size for each in tensors_in([call.arguments[0], call.result])}
        if (
            len(sizes) > 1
            or not isinstance(call.result, Tensor)
            or not (call.name == _EMPTY or tensors_in(call.arguments[0]))
        ):
            raise Refused("its operand and its result do not fit each other")
        return
    if importlib.util.find_spec("torch") is None:
        raise Refused("it runs in PyTorch, which is not installed; install pytest-hilt's 'torch' extra")
    import torch

    op = _operator(call)
    try:  # without values, so that a wrong size costs no memory
        results = _call(op, call, lambda x: torch.empty(x.shape, dtype=_torch_type(x), device="meta"))
    except NotImplementedError:
        return
    except Exception as error:  # PyTorch raises errors of every kind.
        raise Refused(f"PyTorch does not take its arguments: {first_line(error)}") from None
    if any(x.numel() != tensor.size for tensor, x in results.items()):
        raise Refused("PyTorch gives its result another size")


def run(call: Kernel, inputs: Sequence[Array]) -> list[Array]:
    """From an array for each of `read_by`, one for each of `written_by`."""
    fed, (first, *_) = dict(zip(read_by(call), inputs, strict=True)), call.arguments

    def stored(tensor: Tensor) -> Array:
        return fed[tensor] if tensor in fed else tensor.first_value()

    if isinstance(result := call.result, Tensor) and call.name in (_VIEW, *_COPIES, _EMPTY):
        if not isinstance(first, Tensor):
            return [np.zeros(result.size, result.dtype)]
        with np.errstate(all="ignore"):
            return [
                stored(first).astype(result.dtype)
                if call.name == _VIEW
                else result.stored(first.logical(stored(first)))
            ]
    from ..pytorch.tensors import to_numpy, to_torch

    try:
        results = _call(_operator(call), call, lambda x: to_torch(np.array(x.logical(stored(x)), order="C")))
        return [tensor.stored(to_numpy(results[tensor])) for tensor in written_by(call)]
    except Exception as error:
        raise InputError(
            f"the host cannot run the kernel {call.name} on these inputs ({first_line(error)}); "
            "check their values"
        ) from error


def _is_in_place(call: Kernel) -> bool:
    return bool(call.arguments) and call.name.endswith("_") and not call.name.endswith("__")


def _operator(call: Kernel) -> Any:
    import torch

    library, _, name = call.name.partition("::")
    if library == _LIBRARIES[1]:
        import_module("torch.ao.quantization.fx._decomposed")  # which registers them, but without `out`
    overloads = call.overload, call.overload.removesuffix("out").rstrip("_").lower()
    for overload in overloads[: 1 + (library == _LIBRARIES[1])] if library in _LIBRARIES else ():
        with suppress(AttributeError, RuntimeError, ValueError):
            op = getattr(getattr(getattr(torch.ops, library), name), overload or "default")
            if name not in _OUTSIDE_EFFECTS and hasattr(op, "tags"):
                if torch.Tag.nondeterministic_seeded in op.tags:
                    raise Refused("it draws random numbers, so it has no right result")
                return op
    raise Refused("PyTorch has no such operator, and hilt no other kernels")


def _call(op: Any, call: Kernel, make: Callable[[Tensor], Any]) -> Mapping[Tensor, Any]:
    import torch

    from ..pytorch.exported import quietly, results_of, schema_of

    def converted(value: Value) -> Any:
        if isinstance(value, list):
            return list(map(converted, value))
        return make(value) if isinstance(value, Tensor) else value

    formal, written = schema_of(op).arguments, written_by(call)
    given = dict(zip((each.name for each in formal), map(converted, call.arguments), strict=False))
    positional = [given.pop(each.name) for each in formal if not each.kwarg_only]
    with torch.no_grad(), quietly():
        results = op(*positional, **given)
    if _is_in_place(call):
        return dict.fromkeys(written, positional[0])
    outs = [x for each in formal if each.is_out for x in results_of(given[each.name])]
    return dict(zip(written, outs or results_of(results), strict=True))


def _torch_type(tensor: Tensor) -> Any:
    import torch

    return getattr(torch, tensor.dtype.name)
