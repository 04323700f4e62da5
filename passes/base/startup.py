"""Shortens the imports that a process pays for before its first check."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_ONLY_CALLED = ("Max", "Min", "Mod", "floor", "sqrt")
"""What onnx-ir takes from SymPy as it loads: the functions that a symbolic size may call."""


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Around the making of many objects that all stay, such as modules or a graph.

    Collections on the way would scan them in vain, and let a graph grow old and keep its weights.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_heavy(module: str) -> ModuleType:
    """One of hilt's that needs onnx-ir, which here loads without SymPy.

    SymPy takes longer to load than all other libraries together, and only arithmetic on sizes uses it.
    """
    with collecting_afterwards():
        if not ("sympy" in sys.modules or "onnx_ir" in sys.modules):
            import_module("onnx")  # so that nothing but onnx-ir gets the placeholder
            placeholder = sys.modules["sympy"] = _LateSympy("sympy")
            try:
                import_module("onnx_ir")
            finally:
                placeholder.withdraw()
        return import_module(module)


class _LateSympy(ModuleType):
    """Whatever else is asked of it loads SymPy, so another version of onnx-ir can at worst be slower."""

    def withdraw(self) -> None:
        if sys.modules.get("sympy") is self:
            del sys.modules["sympy"]

    def __getattr__(self, name: str) -> Any:
        if name in _ONLY_CALLED and sys.modules.get("sympy") is self:
            return lambda *arguments, **keywords: getattr(self, name)(*arguments, **keywords)
        self.withdraw()
        return getattr(import_module("sympy"), name)
