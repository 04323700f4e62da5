"""Makes the functions in a copied module refer to the copy.

`copy.deepcopy` shares functions, and with them all that they capture: a closure, a hook or a default
argument would still reach the user's module, in its own mode and with its own tensors.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch.nn import Module

_FOLLOWED = (FunctionType, MethodType, BuiltinMethodType, partial, weakref.ref, tuple)
"""What deepcopy shares, or may have shared a part of."""


def redirect_references(copies: dict[int, Any], copy: Callable[[Any], Any]) -> None:
    """`copies` is deepcopy's memo. `copy` adds to it a module or tensor that only a function holds."""
    redirector, done = _Redirector(copies, copy), {id(copies)}
    while pending := [key for key in copies if key not in done]:
        done.update(pending)
        redirector.fresh.update(id(copies[key]) for key in pending)
        for key in pending:
            if id(copies[key]) != key:  # An object may choose to be its own copy.
                redirector.update(copies[key])


class _Redirector:
    def __init__(self, copies: dict[int, Any], copy: Callable[[Any], Any]) -> None:
        self._copies, self._copy = copies, copy
        self.fresh: set[int] = set()
        """The copies themselves."""

        self._rebuilt: dict[int, tuple[Any, Any]] = {}
        self._unrelated: dict[int, Any] = {}
        self._methods: dict[type, dict[str, Any]] = {}

    def update(self, duplicate: Any) -> None:
        """In place, since it is a copy."""
        if isinstance(duplicate, partial):
            self._fill(duplicate, duplicate)
        elif isinstance(duplicate, dict):
            self._update_items(duplicate, list(duplicate.items()))
        elif isinstance(duplicate, list):
            self._update_items(duplicate, list(enumerate(duplicate)))
        elif type(members := getattr(duplicate, "__dict__", None)) is dict:
            self._update_items(members, list(members.items()))
            for name, method in self._methods_of(type(duplicate)).items():
                members.setdefault(name, MethodType(method, duplicate))

    def _update_items(self, container: Any, items: list[tuple[Any, Any]]) -> None:
        for key, value in items:
            if isinstance(value, _FOLLOWED) and (new := self._redirected(value)) is not value:
                container[key] = new

    def _methods_of(self, kind: type) -> dict[str, Any]:
        """Those that reach a module through a global, or through the function that defined the class."""
        if kind not in self._methods:
            own = [
                base for base in kind.__mro__ if issubclass(kind, Module) and not _is_pytorch(base.__module__)
            ]
            names = {name for base in own for name in vars(base) if not name.startswith("__")}
            found = {name: next(vars(b)[name] for b in kind.__mro__ if name in vars(b)) for name in names}
            functions = {name: each for name, each in found.items() if isinstance(each, FunctionType)}
            self._methods[kind] = {
                name: new for name, each in functions.items() if (new := self._redirected(each)) is not each
            }
        return self._methods[kind]

    def _redirected(self, value: Any) -> Any:
        if id(value) in self.fresh and not isinstance(value, tuple | MethodType):
            return value
        if id(value) in self._rebuilt:
            return self._rebuilt[id(value)][1]
        if self._is_copied(value):
            return self._copies[id(value)]
        if isinstance(value, Module | torch.Tensor):
            duplicate = self._copy(value)
            self.fresh.update(map(id, self._copies.values()))
            return duplicate
        return self._rebuild(value) if self._leads_to_model(value) else value

    def _is_copied(self, value: Any) -> bool:
        return id(value) in self._copies and not isinstance(value, tuple | MethodType)

    def _leads_to_model(self, start: Any) -> bool:
        """Whatever does not is left as it is, such as the list that a hook appends to."""
        visited, pending = {id(start): start}, [start]
        while pending:
            holder = pending.pop()
            for value in _referents(holder) if id(holder) not in self._unrelated else ():
                if id(value) in visited or (id(value) in self.fresh and not isinstance(value, _FOLLOWED)):
                    continue
                if self._is_copied(value) or isinstance(value, Module):
                    return True
                if isinstance(value, torch.Tensor) and _owns(holder, value):
                    return True
                visited[id(value)] = value
                pending.append(value)
        self._unrelated.update(visited)
        return False

    def _rebuild(self, value: Any) -> Any:
        def keep(new: Any) -> Any:
            """Before its parts are rebuilt, since they may refer to it."""
            self._rebuilt[id(value)] = value, new
            return new

        if isinstance(value, FunctionType):
            return self._rebuild_function(value, keep)
        if isinstance(value, MethodType):
            return MethodType(self._redirected(value.__func__), self._redirected(value.__self__))
        if isinstance(value, BuiltinMethodType):
            return getattr(self._redirected(value.__self__), value.__name__)
        if isinstance(value, weakref.ref):
            return type(value)(self._redirected(value()))
        if isinstance(value, partial):
            return self._fill(keep(partial(value.func)), value)
        if isinstance(value, tuple):
            return getattr(value, "_make", type(value))(map(self._redirected, value))
        new = keep(value.copy())
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            new[key] = self._redirected(item)
        return new

    def _fill(self, new: Any, like: partial[Any]) -> Any:
        keywords = {name: self._redirected(each) for name, each in like.keywords.items()}
        new.__setstate__((self._redirected(like.func), self._redirected(like.args), keywords, vars(like)))
        return new

    def _rebuild_function(self, old: FunctionType, keep: Callable[[Any], Any]) -> Any:
        def changes(value: Any) -> bool:
            return self._is_copied(value) or isinstance(value, Module) or self._leads_to_model(value)

        names = {name: value for name, value in _globals_of(old).items() if changes(value)}
        scope = dict(old.__globals__) if names else old.__globals__
        # A variable that holds nothing of the model stays shared, so that `nonlocal` still works.
        cells = [
            (
                cell,
                CellType()
                if any(changes(x) or isinstance(x, torch.Tensor) for x in _content(cell))
                else cell,
            )
            for cell in old.__closure__ or ()
        ]
        new = keep(FunctionType(old.__code__, scope, old.__name__, None, tuple(cell for _, cell in cells)))
        new.__qualname__ = old.__qualname__
        vars(new).update(vars(old))
        new.__defaults__ = old.__defaults__ and tuple(map(self._redirected, old.__defaults__))
        new.__kwdefaults__ = {name: self._redirected(x) for name, x in (old.__kwdefaults__ or {}).items()}
        scope.update({name: self._redirected(value) for name, value in names.items()})
        for cell, fresh in cells:
            if fresh is not cell:
                fresh.cell_contents = self._redirected(cell.cell_contents)
        return new


def _referents(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [*_captured(value), *_globals_of(value).values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _owns(holder: Any, tensor: torch.Tensor) -> bool:
    """A tensor that a function captures is the model's state. A global one, or a list's, need not be."""
    if isinstance(holder, FunctionType):
        return any(tensor is each for each in _captured(holder))
    return not isinstance(holder, list | dict)


def _captured(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        yield from _content(cell)
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()


def _content(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # Its variable has no value.
        return []


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """Those that it names."""
    scope, found = function.__globals__, dict[str, Any]()
    codes = [] if _is_pytorch(scope.get("__name__", "")) else [function.__code__]
    while codes:
        code = codes.pop()
        found |= {name: scope[name] for name in code.co_names if name in scope}
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return found


def _is_pytorch(module: str) -> bool:
    return module.partition(".")[0] == "torch"
