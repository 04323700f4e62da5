"""A module's ATen calls, from one eager run. That takes a small part of torch.export's time and memory.

In inference mode autograd does not split composite ops, so they arrive whole, as in an exported program.
"""

import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any, NoReturn

import torch
from torch.fx import Graph, Node
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from .builder import Unmapped
from .exported import Trace, check_call, quietly
from .importer import mapping_of
from .tensors import PLAIN

_READS = frozenset({
    "tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "const_data_ptr", "storage", "untyped_storage",
    "_typed_storage", "__repr__", "__reduce_ex__", "__deepcopy__", "apply_", "map_", "map2_", "__set__",
    "__bool__", "__int__", "__float__", "__complex__", "__index__", "item",
})  # fmt: skip
"""These reach a tensor's memory, not always through the dispatcher."""

_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
"""These read the tensors in a list unseen."""

_MODULE_CALL = torch.nn.Module._call_impl.__code__


class EagerDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Goes without the guard against torch.compile, whose first use imports torch._dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def record(module: torch.nn.Module, held: Iterable[torch.Tensor], inputs: Sequence[torch.Tensor]) -> Trace:
    """Raises `Unmapped` unless the trace holds for all inputs of these shapes and types.

    `held` are the module's tensors, none of which gets written.
    """
    if any(map(_is_compiled, module.modules())):
        raise Unmapped("a part of it is compiled or traced already")
    recorder = _Recorder(module, held)
    # Should native code read values unseen, it bakes in others than those that the reference gets.
    blanks = [torch.zeros_like(tensor) for tensor in inputs]
    try:
        for name, blank in zip(_input_names(module, blanks), blanks, strict=True):
            recorder.add_input(name, blank)
        with torch.inference_mode(), torch.random.fork_rng(devices=[]), quietly():
            with _watch_compiler_flags(recorder), _Watcher(recorder), recorder:
                result = module(*blanks)
            return recorder.finish(result)
    except Exception as error:  # The user's code may raise anything, and torch.export will word it.
        raise Unmapped(recorder.doubt or repr(error)) from error


def _is_compiled(module: torch.nn.Module) -> bool:
    """A GraphModule's nodes remember their first modules, which torch.export reads."""
    graph = isinstance(module, torch.fx.GraphModule | torch.jit.ScriptModule)
    return graph or "_orig_mod" in module._modules or module._compiled_call_impl is not None


def _input_names(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Iterator[str]:
    for name, bound in inspect.signature(module.forward).bind(*inputs).arguments.items():
        if isinstance(bound, tuple):
            yield from (f"{name.lower()}_{index}" for index in range(len(bound)))
        else:
            yield name.lower()


class _Recorder(EagerDispatchMode):
    """Builds the graph that torch.export would, and runs only the calls that it can vouch for."""

    def __init__(self, module: torch.nn.Module, held: Iterable[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.doubt: str | None = None
        """Kept, since the model may catch the exception."""

        self._graph = Graph()
        self._placeholders: list[tuple[Node, str, Any]] = []
        self._modules = {id(child): (path, child) for path, child in module.named_modules()}
        self._held = {id(tensor): tensor for tensor in held}
        self._names: dict[int, str] = {}
        for path, child in self._modules.values():
            for name, member in (child._parameters | child._buffers | vars(child)).items():
                if id(member) in self._held:
                    self._names.setdefault(id(member), f"{path}.{name}".lstrip("."))
        self._held_memory: set[int] = set()
        self._unnamed = 0
        self._nodes: dict[int, tuple[weakref.ref[torch.Tensor], Node]] = {}
        """Weak, so that activations are freed as in any other run."""

    def refuse(self, doubt: str) -> NoReturn:
        self.doubt = self.doubt or doubt
        raise Unmapped(doubt)

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        node = self._graph.placeholder(name)
        if all(name != other.name for other, _, _ in self._placeholders):
            node.name = name  # Even a builtin's, such as "input", which torch.fx avoids.
        self._placeholders.append((node, name, ...))
        self._bind(tensor, node)

    def finish(self, result: Any) -> Trace:
        leaves = pytree.tree_leaves(result)
        outputs = [self._node(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not outputs or not all(isinstance(x, torch.Tensor | int | float | str | None) for x in leaves):
            self.refuse("it returns no tensor, or an object that may hide one")
        if self.doubt:
            self.refuse(self.doubt)
        self._graph.output(outputs)
        return Trace(self._graph, self._placeholders, outputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return self._call(func, args, kwargs or {})
        except Exception as error:
            self.doubt = self.doubt or repr(error)
            raise

    def _call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.lift_fresh.default:  # A tensor was made from Python's data.
            if not args[0].untyped_storage().resizable():
                self.refuse("a tensor lies in NumPy's memory")
            node = self._append(
                torch.ops.aten.lift_fresh_copy.default, (self._constant(args[0].clone()),), {}
            )
            self._bind(args[0], node)
            return args[0]
        if mapping_of(op) is None:  # Among them is each op whose shape or Python result depends on values.
            self.refuse(f"{op} has no mapping")
        node = self._append(op, self._traced(args), {key: self._traced(x) for key, x in kwargs.items()})
        check_call(node)
        if op._schema.is_mutable and args[0].untyped_storage().data_ptr() in self._held_memory:
            self.refuse(f"{op} writes to the module's state")
        result = op(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            self._bind(result, node)
        else:
            parts = [self._graph.call_function(operator.getitem, (node, i)) for i in range(len(result))]
            for tensor, part in zip(result, parts, strict=True):
                self._bind(tensor, part)
            node.meta["val"] = [part.meta["val"] for part in parts]
        return result

    def _append(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        name = self._graph._target_to_str(op.overloadpacket.__name__)
        node = self._graph.create_node("call_function", op, args, kwargs, name)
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
        self._refuse = recorder.refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _READS or (name in _CONSTRUCTORS and _lists_tensors([*args, *kwargs.values()])):
            self._refuse(f"{name} reads a tensor's values")
        if any(kind not in PLAIN for kind in types):
            self._refuse("a tensor is not a plain one on the CPU")
        if torch.is_autocast_enabled("cpu"):
            self._refuse("autocast is on")
        # This mode is off inside the function.
        if isinstance(func, FunctionType) and func.__module__.partition(".")[0] != "torch":
            self._refuse(f"{name} may read a tensor's values")
        return func(*args, **kwargs)


def _lists_tensors(arguments: Iterable[Any]) -> bool:
    return any(
        isinstance(item, torch.Tensor) or _lists_tensors([item])
        for argument in arguments
        if isinstance(argument, Sequence) and not isinstance(argument, str)
        for item in argument
    )


class _Tripwire:
    """False, and tells who tests it."""

    def __init__(self, tested: Callable[[FrameType], None]) -> None:
        self._tested = tested

    def __bool__(self) -> bool:
        self._tested(sys._getframe(1))
        return False


@contextmanager
def _watch_compiler_flags(recorder: _Recorder) -> Iterator[None]:
    """Code that asks is_exporting() or is_compiling() has another branch for torch.export."""

    def tested(frame: FrameType) -> None:
        # A module with hooks asks too, only to choose how it handles exceptions.
        if frame.f_code is not _MODULE_CALL and _get_current_dispatch_mode() is recorder:
            recorder.refuse("it asks whether it is being exported or compiled")

    flags = vars(torch.compiler)
    watched = [name for name in ("_is_exporting_flag", "_is_compiling_flag") if flags[name] is False]
    flags.update(dict.fromkeys(watched, _Tripwire(tested)))
    try:
        yield
    finally:
        flags.update(dict.fromkeys(watched, False))
