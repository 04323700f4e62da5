"""How hilt starts a Python process that serves it: the worker, and the NPU of QEMU."""

import os
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

# More threads gain little on the Ethos-U model's products, and then spin on the cores of other tests.
# OpenMP is left as it is, for the TOSA reference model.
_ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")


def command_to_serve(module: str, *arguments: object) -> list[str]:
    """Calls `serve` of that module, with the arguments as text."""
    end = 1 + len(arguments)
    code = (
        f"import sys; sys.path[:] = sys.argv[{end}:]; from {module} import serve; serve(*sys.argv[1:{end}])"
    )
    # -u also unbuffers C's stdout, so that a tool's last words outlive its abort.
    return [sys.executable, "-P", "-u", "-c", code, *map(str, arguments), *_startup_path()]


def child_environment() -> dict[str, str]:
    return os.environ | _ONE_BLAS_THREAD


def working_directory() -> str:
    try:
        return os.getcwd()  # noqa: PTH109  (a tenth of the time, for each call of the worker)
    except FileNotFoundError:
        return tempfile.gettempdir()


def import_path() -> list[str]:
    """This process's, with the working directory last: a stray `numpy.py` there must not shadow a package."""
    return list(_ordered(working_directory(), *map(str, sys.path)))


@lru_cache(maxsize=1)
def _ordered(here: str, *entries: str) -> list[str]:
    return sorted(entries, key=lambda entry: Path(here, entry) == Path(here))


def _startup_path() -> list[str]:
    """Without the working directory unless hilt is in it: a `hilt.py` wins even from the last place."""
    here = Path(working_directory())
    holds_hilt = here == Path(__file__).parents[3]
    return [entry for entry in import_path() if holds_hilt or here / entry != here]
