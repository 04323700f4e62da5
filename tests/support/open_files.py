"""So many open files that `select` refuses every new descriptor."""

import os
import resource
from contextlib import ExitStack, contextmanager

_FD_SETSIZE = 1024


@contextmanager
def many_open_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        if soft < 2 * _FD_SETSIZE:
            resource.setrlimit(resource.RLIMIT_NOFILE, (2 * _FD_SETSIZE, hard))
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        descriptor = 0
        while descriptor < _FD_SETSIZE:
            descriptor = os.open(os.devnull, os.O_RDONLY)
            stack.callback(os.close, descriptor)
        yield
