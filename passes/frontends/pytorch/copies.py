"""Copies of a module in evaluation mode, so that the user's keeps its mode and its state."""

import copy
from collections import OrderedDict
from contextlib import suppress
from typing import Any, Literal

import torch
from torch.nn import Module, Parameter

from ...errors import InputError
from ..files import first_line
from .exported import quietly
from .tensors import PLAIN


def copy_module(
    original: Module, share: Literal["nothing", "parameters", "state"]
) -> tuple[Module, list[torch.Tensor]]:
    """The copy, and all its tensors. What it shares ("state" adds the buffers) must not be written."""
    modules = list(original.modules())
    # An eval() of the user's own may write, as LoRA layers do to merge their weights.
    if any(
        type(module).train is not Module.train or type(module).eval is not Module.eval for module in modules
    ):
        share = "nothing"
    known: dict[int, Any] = {}
    for module in modules:
        for member in vars(module).values():
            if type(member) in (dict, OrderedDict, set):
                if not member:  # A module has a dozen of these, on which deepcopy is slow.
                    known[id(member)] = type(member)()
            elif isinstance(member, torch.Tensor) and not member.is_leaf:  # deepcopy refuses these.
                known[id(member)] = member.detach().clone()
        for parameter in module._parameters.values() if share != "nothing" else ():
            if parameter is not None and (share == "parameters" or type(parameter) in PLAIN):
                # The flag takes part in the choice of kernels.
                learns = share == "state" and parameter.requires_grad and not parameter.is_inference()
                known[id(parameter)] = Parameter(parameter.detach(), learns)
        for buffer in module._buffers.values() if share == "state" else ():
            if buffer is not None and type(buffer) is torch.Tensor:
                known[id(buffer)] = buffer.detach()
                vars(known[id(buffer)]).update(vars(buffer))
    try:
        with quietly():
            duplicate = copy.deepcopy(original, known)
            tensors = [value for value in known.values() if isinstance(value, torch.Tensor)]
            if not all(tensor.is_cpu for tensor in tensors):
                tensors += duplicate.cpu().buffers()
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"{type(original).__name__} cannot be copied ({first_line(error)}); "
            "pass torch.export.export(model, inputs)"
        ) from error
    with suppress(NotImplementedError):  # What ExportedProgram.module() gives has its mode fixed.
        duplicate.eval()
    return duplicate, tensors
