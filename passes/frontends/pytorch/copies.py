"""Copies of a model, so that the user's keeps its mode and its state."""

import copy
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import torch
from torch.export import ExportedProgram
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_forward_pre_hook

from hilt.passes.base.errors import InputError

from ..files import first_line
from .exported import quietly
from .prepared import stop_observing
from .references import redirect_references
from .tensors import PLAIN

_Share = Literal["nothing", "parameters", "state"]


def copy_module(original: Module, share: _Share) -> tuple[Module, list[torch.Tensor]]:
    """The copy, in evaluation mode, and all its tensors.

    What it shares ("state" adds the buffers) must not be written.
    """
    duplicate, tensors, roots = _duplicate(original, share)
    for root in roots:
        with suppress(NotImplementedError):  # What ExportedProgram.module() gives has its mode fixed.
            root.eval()
        stop_observing(root)
    return duplicate, tensors


def snapshot_module(original: Module) -> Module:
    """It keeps its mode, since an eval() of the user's own may write each time that it is called."""
    return _duplicate(original, "nothing")[0]


def snapshot_program(original: ExportedProgram) -> ExportedProgram:
    stored = [*original.state_dict.values(), *original.constants.values()]
    # deepcopy refuses these.
    known = {id(x): x.detach().clone() for x in stored if isinstance(x, torch.Tensor) and not x.is_leaf}
    with quietly():
        duplicate = copy.deepcopy(original, known)
    # A copied graph avoids the names of builtins, such as "input", which the signature still has.
    for old, new in zip(original.graph.nodes, duplicate.graph.nodes, strict=True):
        new.name = old.name
    duplicate.graph_module.recompile()
    return duplicate


def _duplicate(original: Module, share: _Share) -> tuple[Module, list[torch.Tensor], list[Module]]:
    known: dict[int, Any] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            duplicate = _copy(original, share, known)
            redirect_references(known, lambda value: _copy(value, share, known))
            tensors = [value for value in known.values() if isinstance(value, torch.Tensor)]
            # One that only a list or a function holds is no child of the copy, so it has to be told too.
            roots = _roots([value for value in known.values() if isinstance(value, Module)], duplicate)
            if not all(tensor.is_cpu for tensor in tensors):
                tensors += [buffer for root in roots for buffer in root.cpu().buffers()]
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"{type(original).__name__} cannot be copied ({first_line(error)}); "
            "pass torch.export.export(model, inputs)"
        ) from error
    return duplicate, tensors, roots


def own_state(module: Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers, without its children's."""
    return _own(Module.named_parameters, module) | _own(Module.named_buffers, module)


def _own(method: Callable[..., Any], module: Module) -> dict[str, torch.Tensor]:
    """Takes the base class's method, since a model may override it to hide tensors from an optimizer."""
    return dict(method(module, recurse=False))


def _roots(modules: list[Module], main: Module) -> list[Module]:
    """`main` comes last, so that an eval() of its own has the last word."""
    children = {id(child) for module in modules for child in Module.children(module)}
    return [*(module for module in modules if id(module) not in children and module is not main), main]


def _copy(original: Any, share: _Share, known: dict[int, Any]) -> Any:
    if isinstance(original, torch.Tensor) and not original.is_leaf:
        return known.setdefault(id(original), original.detach().clone())
    modules = (
        [each for each in original.modules() if id(each) not in known] if isinstance(original, Module) else []
    )
    # An eval() of the user's own may write, as LoRA layers do to merge their weights.
    if any(
        type(module).train is not Module.train or type(module).eval is not Module.eval for module in modules
    ):
        share = "nothing"
    for module in modules:
        for member in vars(module).values():
            if type(member) in (dict, OrderedDict, set):
                if not member:  # A module has a dozen of these, on which deepcopy is slow.
                    known.setdefault(id(member), type(member)())
            elif isinstance(member, torch.Tensor) and not member.is_leaf:  # deepcopy refuses these.
                known.setdefault(id(member), member.detach().clone())
        for parameter in _own(Module.named_parameters, module).values() if share != "nothing" else ():
            if share == "parameters" or type(parameter) in PLAIN:
                # The flag takes part in the choice of kernels.
                learns = share == "state" and parameter.requires_grad and not parameter.is_inference()
                known.setdefault(id(parameter), Parameter(parameter.detach(), learns))
        for buffer in _own(Module.named_buffers, module).values() if share == "state" else ():
            if type(buffer) is torch.Tensor:
                vars(known.setdefault(id(buffer), buffer.detach())).update(vars(buffer))
    return copy.deepcopy(original, known)


@contextmanager
def protecting(original: Module) -> Iterator[None]:
    """Stop a copy that still calls a part of `original`, by a way that copying does not follow."""
    paths = {id(module): path for path, module in original.named_modules()}
    thread, reached = threading.get_ident(), []

    def stop(module: Module, _: object) -> None:
        if (
            not torch.compiler.is_dynamo_compiling()
            and id(module) in paths
            and threading.get_ident() == thread
        ):
            reached.append(paths[id(module)])
            raise RuntimeError("this is the user's module")

    with register_module_forward_pre_hook(stop):
        try:
            yield
        finally:
            if reached:  # Even if the model has caught the error.
                raise InputError(
                    f"a copy of {type(original).__name__} still calls the original's "
                    f"'{reached[0] or 'forward'}', through an object that the module does not hold, so it "
                    "would run in the original's mode and write to it; reach it through `self`, or pass "
                    "torch.export.export(model, inputs)"
                )
