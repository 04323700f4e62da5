"""A module's ATen calls, from one eager run. That takes a small part of torch.export's time and memory.

In inference mode autograd does not split composite ops, so they arrive whole, as in an exported program.
"""

import inspect
import operator
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import FrameType, FunctionType
from typing import Any, NoReturn

import torch
from torch.fx import Graph, Node
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from hilt.passes.base.errors import InputError

from ..files import first_line
from . import converted
from .arguments import Arguments
from .builder import Unmapped, mapping_of
from .copies import own_state
from .exported import EagerDispatchMode, Trace, check_call, quietly, results_of, schema_of
from .tensors import PLAIN

_READS = frozenset({
    "tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "const_data_ptr", "storage", "untyped_storage",
    "_typed_storage", "__repr__", "__reduce_ex__", "__deepcopy__", "apply_", "map_", "map2_", "__set__",
    "__bool__", "__int__", "__float__", "__complex__", "__index__", "item",
})  # fmt: skip
"""These reach a tensor's memory, not always through the dispatcher."""

_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
"""These read the tensors in a list unseen."""

_SCALARS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
_NUMBERS = frozenset({"__float__", "__int__", "item"})
"""These go through the dispatcher, and may read the module's own tensors, such as a quantizer's scale."""

_MODULE_CALL = torch.nn.Module.__call__.__code__

_replacing_code = threading.RLock()


class RecorderFault(Exception):
    """The recorder itself failed, which says nothing about the model."""


def record(
    module: torch.nn.Module, held: Iterable[torch.Tensor], inputs: Sequence[torch.Tensor], form: Arguments
) -> Trace:
    """Raises `Unmapped` unless the trace holds for all inputs of these shapes and types.

    `held` are the module's tensors, none of which gets written.
    """
    # A GraphModule's nodes remember their first modules, which torch.export reads.
    is_traced = any(
        isinstance(each, torch.fx.GraphModule | torch.jit.ScriptModule) for each in module.modules()
    )
    if is_traced and not converted.is_converted(module):
        raise Unmapped("a part of it is traced already")
    recorder = _Recorder()
    try:
        return recorder.run(module, held, inputs, form)
    except Exception as error:
        if recorder.refusal and not recorder.fault:
            raise Unmapped(recorder.refusal) from error
        fault = recorder.fault or error
        raise RecorderFault(f"{type(fault).__name__}: {first_line(fault)}") from fault


def _input_names(arguments: inspect.BoundArguments) -> dict[int, str]:
    """By each tensor's id, its name as torch.export has it."""
    named = dict(arguments.arguments)
    for name, parameter in arguments.signature.parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            named |= named.pop(name, {})
    return {
        id(leaf): "_".join(re.findall(r"\w+", pytree.keystr(path), re.ASCII)).lower()
        for path, leaf in pytree.tree_flatten_with_path(named)[0]
    }


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return own_state(module) | {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}


def _node_name(op: Any) -> str:
    """As torch.export has it: `__and__` gives "and", and `mT` gives "m_t"."""
    name = re.sub(r"^__(.*)__$", r"\1", op.overloadpacket.__name__)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class _Recorder(EagerDispatchMode):
    """Builds the graph that torch.export would, and runs only the calls that it can vouch for."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.refusal: str | None = None
        """Why the model cannot be recorded. Kept, since the model may catch the exception."""

        self.fault: Exception | None = None
        """An error of the recorder's own, kept likewise."""

        self._thread, self._is_in_op = threading.get_ident(), False
        self._graph = Graph()
        self._placeholders: list[tuple[Node, str, Any]] = []
        self._modules: dict[int, tuple[str, torch.nn.Module]] = {}
        self._held: dict[int, torch.Tensor] = {}
        self._names: dict[int, str] = {}
        self._held_memory: set[int] = set()
        self._unnamed = 0
        self._nodes: dict[int, tuple[weakref.ref[torch.Tensor], Node]] = {}
        """Weak, so that activations are freed as in any other run."""

        self._floats: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}
        """What stands for each quantized tensor."""

    def run(
        self,
        module: torch.nn.Module,
        held: Iterable[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        form: Arguments,
    ) -> Trace:
        self._modules = {id(child): (path, child) for path, child in module.named_modules()}
        self._held = {id(tensor): tensor for tensor in held}
        members = [(child, _tensors_of(child)) for _, child in self._modules.values()]
        for (path, _), (_, tensors) in zip(self._modules.values(), members, strict=True):
            for name, member in tensors.items():
                if id(member) in self._held:
                    self._names.setdefault(id(member), f"{path}.{name}".lstrip("."))
        # Should native code read values unseen, it bakes in others than those that the reference gets.
        blanks = [torch.zeros_like(tensor) for tensor in inputs]
        args, kwargs = form.filled(blanks)
        names = _input_names(
            self._for_the_model(lambda: inspect.signature(module.forward).bind(*args, **kwargs))
        )
        for blank in blanks:
            self._add_input(names[id(blank)], blank)
        with torch.inference_mode(), torch.random.fork_rng(devices=[]), quietly():
            with _watching_compiler_queries(self._queried), _Watcher(self), self:
                result = self._for_the_model(lambda: module(*args, **kwargs))
            trace = self._finish(result)
        return replace(trace, replaced=[name for each in members for name in self._replaced(*each)])

    def _replaced(self, module: torch.nn.Module, before: dict[str, torch.Tensor]) -> Iterator[str]:
        """The tensors that the run has read, and that an assignment has then replaced."""
        for name, old in before.items():
            if (
                id(old) in self._nodes
                and id(old) in self._names
                and (new := getattr(module, name, None)) is not old
            ):
                is_alike = isinstance(new, torch.Tensor) and (new.shape, new.dtype) == (old.shape, old.dtype)
                if is_alike and name in dict(module.named_buffers(recurse=False)):
                    self.refuse("it assigns to a buffer")
                yield self._names[id(old)]

    def holds(self, tensor: object) -> bool:
        """Whether it is one of the module's own tensors, whose values are constants."""
        return id(tensor) in self._held

    def _for_the_model(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:  # The user's code may raise anything, and torch.export will word it.
            self.refusal = self.refusal or repr(error)
            raise

    def inside_the_model(self, step: Callable[..., Any], *args: Any) -> Any:
        """Takes a step of the recorder's own, whose errors would otherwise pass for the model's."""
        try:
            return step(*args)
        except (Unmapped, InputError) as error:
            self.refusal = self.refusal or repr(error)
            raise
        except Exception as error:
            if not self.refusal:
                self.fault = self.fault or error
            raise

    def _queried(self) -> None:
        """Code that asks is_exporting() or is_compiling() has another branch for torch.export."""
        if threading.get_ident() == self._thread and not self._is_in_op:
            self.refuse("it asks whether it is being exported or compiled")

    def refuse(self, refusal: str) -> NoReturn:
        self.refusal = self.refusal or refusal
        raise Unmapped(refusal)

    def _add_input(self, name: str, tensor: torch.Tensor) -> None:
        node = self._graph.placeholder(name)
        if all(name != other.name for other, _, _ in self._placeholders):
            node.name = name  # Even a builtin's, such as "input", which torch.fx avoids.
        self._placeholders.append((node, name, ...))
        self._bind(tensor, node)

    def _finish(self, result: Any) -> Trace:
        if self.fault:
            raise self.fault
        leaves = pytree.tree_leaves(result)
        outputs = [self._node(self._in_floats(leaf)) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not outputs or not all(isinstance(x, torch.Tensor | int | float | str | None) for x in leaves):
            self.refuse("it returns no tensor, or an object that may hide one")
        if self.refusal:
            self.refuse(self.refusal)
        self._graph.output(outputs)
        return Trace(self._graph, self._placeholders, outputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.inside_the_model(self._dispatch, func, args, kwargs or {})

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._is_in_op = True
        try:
            with torch.DisableTorchFunction():
                return self._call(op, args, kwargs)
        finally:
            self._is_in_op = False

    def _call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.lift_fresh.default:  # A tensor was made from Python's data.
            if not args[0].untyped_storage().resizable():
                self.refuse("a tensor lies in NumPy's memory")
            node = self._append(
                torch.ops.aten.lift_fresh_copy.default, (self._constant(args[0].clone()),), {}
            )
            self._bind(args[0], node)
            return args[0]
        if op in _SCALARS and self.holds(args[0]):
            self._node(args[0])  # so that a later write to it, or an assignment, is seen
            return op(*args, **kwargs)
        if converted.is_quantized_call(op, args):
            return self._quantized(op, args, kwargs)
        if mapping_of(op) is None:  # Among them is each op whose shape or Python result depends on values.
            self.refuse(f"{op} has no mapping")
        node = self._append(op, self._traced(args), {key: self._traced(x) for key, x in kwargs.items()})
        check_call(node)
        if schema_of(op).is_mutable and args[0].untyped_storage().data_ptr() in self._held_memory:
            self.refuse(f"{op} writes to the module's state")
        result = self._for_the_model(lambda: op(*args, **kwargs))
        if isinstance(result, torch.Tensor):
            self._bind(result, node)
        else:
            parts = [self._graph.call_function(operator.getitem, (node, i)) for i in range(len(result))]
            for tensor, part in zip(result, parts, strict=True):
                self._bind(tensor, part)
            node.meta["val"] = [part.meta["val"] for part in parts]
        return result

    def _quantized(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The model goes on with the real result, and the graph with the floats that it stands for."""
        if schema_of(op).is_mutable and args[0].untyped_storage().data_ptr() in self._held_memory:
            self.refuse(f"{op} writes to the module's state")
        floats = pytree.tree_map_only(torch.Tensor, self._in_floats, args)
        result = self._for_the_model(lambda: op(*args, **kwargs))
        if not any(map(torch.is_tensor, pytree.tree_leaves(result))):  # such as a tensor's scale
            return result
        shadows = converted.in_floats(self._on_floats, op, floats, kwargs, result)
        if shadows is None:
            self.refuse(f"{op} has no mapping for quantized tensors")
        for real, shadow in zip(results_of(result), shadows, strict=True):
            if real.is_quantized:
                self._floats[id(real)] = weakref.ref(real), shadow
            else:
                self._bind(real, self._node(shadow))
        return result

    def _in_floats(self, tensor: torch.Tensor) -> torch.Tensor:
        known = self._floats.get(id(tensor))
        if known and known[0]() is tensor:
            return known[1]
        if tensor.is_quantized and not self.holds(tensor):
            self.refuse("a tensor is of unknown origin")
        return converted.weights(self._on_floats, tensor) if tensor.is_quantized else tensor

    def _on_floats(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """Tensors that it has not seen are constants, unpacked from a layer."""
        for each in pytree.tree_leaves(args):
            known = self._nodes.get(id(each))
            if isinstance(each, torch.Tensor) and not (known and known[0]() is each):
                self._held[id(each)] = each
        return self._call(op, args, kwargs)

    def _append(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        node = self._graph.create_node("call_function", op, args, kwargs, _node_name(op))
        frame: FrameType | None = sys._getframe()
        while frame and not (frame.f_code is _MODULE_CALL and id(frame.f_locals["self"]) in self._modules):
            frame = frame.f_back
        if frame:
            path, module = self._modules[id(frame.f_locals["self"])]
            kind = f"{type(module).__module__}.{type(module).__qualname__}"
            node.meta["nn_module_stack"] = {path: (path, kind)}
        return node

    def _traced(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return type(argument)(map(self._traced, argument))
        return self._node(argument) if isinstance(argument, torch.Tensor) else argument

    def _node(self, tensor: torch.Tensor) -> Node:
        known = self._nodes.get(id(tensor))
        if known and known[0]() is tensor:
            return known[1]
        if id(tensor) not in self._held:
            self.refuse("a tensor is of unknown origin")
        node = self._constant(tensor)
        self._held_memory.add(tensor.untyped_storage().data_ptr())
        return node

    def _constant(self, tensor: torch.Tensor) -> Node:
        name = self._names.get(id(tensor))
        if name is None:
            name, self._unnamed = f"lifted_tensor_{self._unnamed}", self._unnamed + 1
        node = self._graph.placeholder("held")
        self._placeholders.append((node, name, tensor))
        self._bind(tensor, node)
        return node

    def _bind(self, tensor: torch.Tensor, node: Node) -> None:
        plain = type(tensor) in PLAIN and tensor.layout == torch.strided
        if not plain or not tensor.is_cpu or tensor.is_quantized or tensor.is_nested:
            self.refuse("a tensor is not a plain one on the CPU")
        node.meta["val"] = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        self._nodes[id(tensor)] = weakref.ref(tensor), node


class _Watcher(TorchFunctionMode):
    """Sees what does not reach the dispatcher."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder, self._refuse = recorder, recorder.refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._recorder.inside_the_model(self._check, func, types, args, kwargs)
        return func(*args, **kwargs)

    def _check(self, func: Any, types: Any, args: Any, kwargs: Any) -> None:
        name = getattr(func, "__name__", "")
        if name in _NUMBERS and self._recorder.holds(args[0]):
            return
        if name in _READS or (name in _CONSTRUCTORS and _lists_tensors([*args, *kwargs.values()])):
            self._refuse(f"{name} reads a tensor's values")
        if any(kind not in PLAIN for kind in types):
            self._refuse("a tensor is not a plain one on the CPU")
        if torch.is_autocast_enabled("cpu"):
            self._refuse("autocast is on")
        # This mode is off inside the function.
        if isinstance(func, FunctionType) and func.__module__.partition(".")[0] != "torch":
            self._refuse(f"{name} may read a tensor's values")


def _lists_tensors(arguments: Iterable[Any]) -> bool:
    return any(
        isinstance(item, torch.Tensor) or _lists_tensors([item])
        for argument in arguments
        if isinstance(argument, Sequence) and not isinstance(argument, str)
        for item in argument
    )


@contextmanager
def _watching_compiler_queries(tell: Callable[[], None]) -> Iterator[None]:
    """Replaces the two functions' code, since a model may hold them under names of its own."""
    with _replacing_code, ExitStack() as undo:
        for query in (torch.compiler.is_exporting, torch.compiler.is_compiling):
            for part in ("__kwdefaults__", "__code__"):
                undo.callback(setattr, query, part, getattr(query, part))
            original = FunctionType(query.__code__, query.__globals__)
            original.__kwdefaults__ = query.__kwdefaults__
            query.__kwdefaults__ = {"answer": partial(_answer, original, tell)}
            query.__code__ = _query.__code__
        yield


def _query(*, answer: Callable[[], bool]) -> bool:
    """Runs with PyTorch's globals, so all that it needs comes as a default argument."""
    return answer()


def _answer(original: Callable[[], bool], tell: Callable[[], None]) -> bool:
    # A module with hooks asks too, only to choose how it handles exceptions.
    if sys._getframe(2).f_globals.get("__name__") != torch.nn.Module.__module__:
        tell()
    return original()
