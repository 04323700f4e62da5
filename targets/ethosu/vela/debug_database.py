"""Vela's figures for each operation, from the file that `--enable-debug-db` writes.

Vela escapes nothing in a tensor's name, so neither an XML nor a CSV parser can read that file.
"""

import re

from ...engine import Cost

Row = tuple[int, Cost]
"""The number of an operator in the compiled network, and one operation that Vela made of it."""

_SOURCE = re.compile(r'^(\d+),.*,"?(-?\d+)"?$', re.MULTILINE)
"""Of the columns, `id` and `ext_key`."""

_PERF = re.compile(r'^\d+,(\d+),\d+,"\w+",(?:".*?"|\w+),(\d+),(\d+)(?:,\d+){3,}$', re.MULTILINE | re.DOTALL)
"""`source_id`, and after the name `staging_usage` and `op_cycles`."""


def scheduled_operations(database: str) -> list[Row]:
    """In the order in which they run."""
    numbers = dict(_SOURCE.findall(_table(database, "source")))
    return [
        (int(numbers.get(source, -1)), Cost(int(cycles), int(sram_bytes)))
        for source, sram_bytes, cycles in _PERF.findall(_table(database, "perf"))
    ]


def _table(database: str, name: str) -> str:
    return database.partition(f'<table name="{name}">\n')[2].partition("\n]]>\n</table>\n")[0]
