"""Writes what was checked, ready to ship."""

import os
from collections.abc import Sequence
from pathlib import Path

from hilt.passes.base.program import Array, Program
from hilt.passes.frontends.source import Source
from hilt.passes.lowering import Lowering

from ..session import Session


def save(
    folder: str | os.PathLike[str],
    session: Session,
    source: Source,
    program: Program,
    lowering: Lowering | None,
    example: Sequence[Array],
) -> Path:
    raise NotImplementedError
