"""Functions for the worker process to run."""

import ctypes
import os
import time
from pathlib import Path


def print_natively(text):
    ctypes.CDLL(None).printf(b"%s\n", text.encode())


def abort_after_printing(text):
    print_natively(text)
    os.abort()


def hang_holding_the_gil(pid_file):
    print_natively("about to hang")
    Path(pid_file).write_text(f"{os.getpid()}\n")
    ctypes.PyDLL(None).sleep(60)


def read_once_written(path):
    while not Path(path).exists():
        time.sleep(0.01)
    return Path(path).name


def threads_that_blas_starts():
    before = len(list(Path("/proc/self/task").iterdir()))
    import numpy as np

    np.ones((300, 400)) @ np.ones((400, 500))
    return len(list(Path("/proc/self/task").iterdir())) - before


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_unpicklable():
    raise Unpicklable("this", "that")


def abort_with(argument):
    os.abort()
