"""Collects `*.hilt.toml` files. Each case becomes a test function that takes the `hilt` fixture."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from hilt.passes.base.errors import ConfigError, HiltError

from .bundles import SEEDS
from .targets import device_names

if TYPE_CHECKING:
    from ..case_files.schema import Case
    from ..target import Target

_SUFFIX = ".hilt.toml"
_MACOS_METADATA_PREFIX = "._"
_FUNCTION = "test_case"


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> CaseFile | None:
    name = file_path.name.lower()
    if name.endswith(_SUFFIX) and not name.startswith(_MACOS_METADATA_PREFIX):
        return CaseFile.from_parent(parent, path=file_path)
    return None


class CaseFile(pytest.Module):
    """A Module, because only there does pytest parametrize a test, as it must by target."""

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.name)
        module.__file__ = str(self.path)
        return module

    def collect(self) -> Iterator[CaseItem]:
        from ..case_files.reader import read_cases

        try:
            cases = read_cases(self.path, lambda: device_names(self.config))
        except ConfigError as error:
            raise self.CollectError(str(error)) from None
        for name, case in cases.items():
            for item in self._items(name, _test_function(case)):
                if not (case.inputs or case.samples):
                    item.stash[SEEDS] = {"case": case.seed}
                yield item

    def _items(self, name: str, function: Callable[..., None]) -> Iterator[CaseItem]:
        # Under a fixed name, since pytest gives a meaning to some names in a module, such as `pytestmark`.
        setattr(self.obj, _FUNCTION, function)
        for item in self.ihook.pytest_pycollect_makeitem(collector=self, name=_FUNCTION, obj=function):
            yield CaseItem.from_parent(
                self,
                name=name + item.name.removeprefix(_FUNCTION),
                originalname=name,
                callobj=function,
                callspec=item.callspec,
                keywords={item.callspec.id: True},
            )


class CaseItem(pytest.Function):
    """One case on one target."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if not isinstance(excinfo.value, HiltError | Warning) or self.config.getoption("fulltrace"):
            return super().repr_failure(excinfo)
        return f"{excinfo.typename}: {excinfo.value}\n  case: {self.path}::{self.originalname}"


def _test_function(case: Case) -> Callable[..., None]:
    def test_case(hilt: Target) -> None:
        from ..case_files.run import run_case

        run_case(hilt, case)

    test_case.__dict__["__test__"] = True  # whatever `python_functions` is set to
    for known in case.known_failures:
        pytest.mark.hilt_xfail(*known.targets, stage=known.stage, reason=known.reason)(test_case)
    if case.platforms:
        pytest.mark.hilt_platforms(*case.platforms)(test_case)
    return test_case
