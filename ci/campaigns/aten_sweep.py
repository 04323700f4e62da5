"""PyTorch's own operator samples, and those of `aten_calls.py`, on a target against eager PyTorch.

    PYTHONPATH=ci:tests python -m campaigns.aten_sweep TARGET DTYPE SAMPLES_PER_OP [PATTERN ...]

prints a line for each sample, and then how many were right, refused and wrong. In the place of a DTYPE
such as float32, "calls" runs `aten_calls.py`, and "edges" runs each elementwise op on awkward values.
"""

import random
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from unittest import mock

import numpy as np
import torch
from torch.utils import _pytree as pytree

from hilt.harness import UnsupportedModel, connect
from hilt.passes.base.errors import InputError
from support.torch_models import Function

_UNINITIALIZED = ("empty", "new_empty", "resize_", "resize_as_")
_SORTS = ("argsort", "sort", "topk")
_WITHOUT_REFERENCE = "draws random numbers|is in training mode"
_LARGEST_INPUT = 20_000
_EDGES = [
    torch.tensor([sign * size for size in sizes for sign in (1, -1)])
    for sizes in ([0.0, 0.5, 1, 1.5, 2, 2.5, 3], [0.1, 1, 20, 41, 100, 1000], [1e-5, 3e-4])
]


@dataclass(frozen=True)
class Sample:
    name: str
    function: object
    args: tuple
    kwargs: dict

    @property
    def tensors(self):
        return [x for x in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(x, torch.Tensor)]

    def __call__(self, *tensors):
        fed = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(fed), (self.args, self.kwargs))
        results = [x for x in pytree.tree_leaves(self.function(*args, **kwargs)) if torch.is_tensor(x)]
        return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results]

    def described(self, tensor=lambda x: f"{str(x.dtype)[6:]}{list(x.shape)}"):
        args, kwargs = pytree.tree_map_only(torch.Tensor, tensor, (self.args, self.kwargs))
        return f"{self.name}{args}{kwargs or ''}".replace("'", "")


def operators(dtype):
    """PyTorch's descriptions of its operators, by name."""
    with mock.patch.object(torch.backends, "disable_global_flags"):  # or it does so for every later test
        from torch.testing._internal.common_methods_invocations import op_db

    usable = [
        op for op in op_db if op.supports_dtype(dtype, "cpu") and not op.name.startswith(_UNINITIALIZED)
    ]
    return {op.full_name: op for op in usable}


def samples_of(op, dtype, count):
    """Up to `count`, which differ in more than their sizes."""
    distinct = {}
    with warnings.catch_warnings(action="ignore"):
        for each in op.sample_inputs("cpu", dtype, set_seed=True):
            sample = Sample(op.full_name, op.op, (each.input, *each.args), each.kwargs)
            if all(map(_is_deployable, sample.tensors)):
                distinct[sample.described(torch.Tensor.dim)] = sample
    return random.Random(op.full_name).sample(list(distinct.values()), min(count, len(distinct)))


def edges_of(op):
    """An elementwise op on zeros, ties and values far out, which random samples never hold."""
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

    if isinstance(op, BinaryUfuncInfo):
        return [Sample(op.full_name, op.op, (x[:, None], x), {}) for x in _EDGES]
    return [Sample(op.full_name, op.op, (x,), {}) for x in _EDGES if isinstance(op, UnaryUfuncInfo)]


def _is_deployable(x):
    return x.layout == torch.strided and not x.is_complex() and 0 < x.numel() <= _LARGEST_INPUT


def outcome(target, sample):
    """ "right", "refused", "wrong", "error", or "skipped" where it has no reference; and the details."""
    # An op that takes no tensor gets one all the same, since a model needs an input.
    inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in sample.tensors] or [
        torch.ones(1)
    ]
    inputs = [x.float() if x.dtype == torch.float64 else x for x in inputs]  # as hilt passes them to a module
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = [x.detach().numpy() for x in sample(*(x.clone() for x in inputs))]
    except Exception as error:
        return "skipped", repr(error)
    if not expected:
        return "skipped", "it gives no tensor"
    if target.engine != "tosa-fp" and any(x.dtype.kind == "f" for x in expected):
        return "skipped", "a quantized result is not exact"
    if sample.name in _SORTS and len(inputs[0].unique()) < inputs[0].numel():
        return "skipped", "PyTorch does not say in which order ties come"
    try:
        actual = target.run(Function(sample), *inputs)
    except (UnsupportedModel, InputError) as error:
        return "skipped" if re.search(_WITHOUT_REFERENCE, str(error)) else "refused", str(error)
    except Exception as error:
        return "error", repr(error)
    try:
        for got, wanted in zip(actual, expected, strict=True):
            _assert_same(got, wanted)
    except (AssertionError, ValueError) as error:
        return "wrong", str(error)
    return "right", ""


def _assert_same(got, wanted):
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, strict=True)
    else:
        rtol = 1e-2 if wanted.dtype == np.float16 else 1e-4
        peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol * peak + 1e-6, strict=True)


def main(name, dtype, count, *patterns):
    def is_wanted(op):
        return any(fnmatchcase(op, pattern) for pattern in patterns or "*")

    def samples():
        if dtype == "calls":
            from .aten_calls import SAMPLES

            yield from (sample for sample in SAMPLES if is_wanted(sample.name))
            return
        kind = getattr(torch, dtype, torch.float32)
        for op in operators(kind).values():
            if is_wanted(op.full_name):
                yield from edges_of(op) if dtype == "edges" else samples_of(op, kind, int(count))

    totals = Counter()
    with connect(name) as target:
        for sample in samples():
            verdict, details = outcome(target, sample)
            totals[verdict] += 1
            texts = (verdict, sample.name, sample.described(), details)
            print(*(" ".join(text.split())[:500] for text in texts), sep="\t", flush=True)
    print(dict(totals))


if __name__ == "__main__":
    main(*sys.argv[1:])
