"""Where a measured process starts. It takes MODULE.FUNCTION, JSON arguments and a file for the result."""

import gc
import json
import os
import sys
import time
from importlib import import_module, metadata
from pathlib import Path

from .memory import sum_of_peaks


def timed(function, *arguments, **options):
    """The function's result, and its figures. Both tools are timed by this."""
    gc.collect()
    modules, start = set(sys.modules), time.perf_counter()
    result = function(*arguments, **options)
    return result, {
        "seconds": [time.perf_counter() - start],
        "sum_of_peaks": sum_of_peaks(os.getpid()),
        "late_imports": sorted(set(sys.modules) - modules),
    }


def versions(*packages):
    return {"versions": ", ".join(f"{name} {metadata.version(name)}" for name in packages)}


if __name__ == "__main__":
    name, arguments, destination = sys.argv[1:]
    module, function = name.split(".")
    outcome = getattr(import_module(f".{module}", __package__), function)(*json.loads(arguments))
    Path(destination).write_text(json.dumps(outcome))
