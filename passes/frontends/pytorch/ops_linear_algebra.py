"""Inverses and solutions of small systems, by elimination that is written out column by column."""

import numpy as np
import torch
from torch import Tensor

from .builder import Unmapped
from .composite import composes

_MOST_ROWS = 128


def _rows(matrix: Tensor) -> Tensor:
    """Their numbers, as a column."""
    if not 0 < matrix.shape[-1] <= _MOST_ROWS:
        raise Unmapped
    return torch.arange(matrix.shape[-1])[:, None]


def _eliminated(matrix: Tensor, right: Tensor, *, pivots: bool) -> Tensor:
    """Gauss and Jordan's method."""
    rows, batch = _rows(matrix), np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    both = torch.cat([each.expand(*batch, *each.shape[-2:]) for each in (matrix, right)], -1)
    for step in range(len(rows)):
        pivot = own = both[..., step : step + 1, :]
        if pivots:
            is_best = rows == torch.where(rows < step, -1, both[..., :1].abs()).argmax(-2, keepdim=True)
            pivot, both = torch.where(is_best, both, 0).sum(-2, keepdim=True), torch.where(is_best, own, both)
        pivot = pivot[..., 1:] / pivot[..., :1]
        both = torch.where(rows == step, pivot, both[..., 1:] - both[..., :1] * pivot)
    return both


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype)


@composes("linalg_inv", "inverse")
def inverse(matrix: Tensor) -> Tensor:
    return _eliminated(matrix, _identity(matrix), pivots=True)


@composes("linalg_solve")
def solve(matrix: Tensor, right: Tensor, is_left: bool) -> Tensor:
    if right.ndim == 1 or right.shape == matrix.shape[:-1]:
        return _eliminated(matrix, right[..., None], pivots=True)
    return _eliminated(matrix, right, pivots=True) if is_left else solve(matrix.mT, right.mT, True).mT


@composes("linalg_solve_triangular")
def solve_triangular(matrix: Tensor, right: Tensor, is_upper: bool, is_left: bool, is_unit: bool) -> Tensor:
    matrix = matrix.triu(int(is_unit)) if is_upper else matrix.tril(-int(is_unit))
    matrix = matrix + _identity(matrix) if is_unit else matrix
    if is_left:
        return _eliminated(matrix, right, pivots=False)
    return _eliminated(matrix.mT, right.mT, pivots=False).mT


@composes("linalg_cholesky", "cholesky")
def cholesky(matrix: Tensor, is_upper: bool) -> Tensor:
    rows, rest, columns = _rows(matrix), matrix.mT if is_upper else matrix, []
    for step in range(len(rows)):
        column = rest[..., step : step + 1]
        columns.append(torch.where(rows < step, 0, column * column[..., step : step + 1, :].rsqrt()))
        rest = rest - columns[-1] * columns[-1].mT
    return torch.cat(columns, -1).mT if is_upper else torch.cat(columns, -1)


@composes("cholesky_solve")
def cholesky_solve(right: Tensor, factor: Tensor, is_upper: bool) -> Tensor:
    lower = factor.mT if is_upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, right, False, True, False), True, True, False)


composes("cholesky_inverse")(lambda factor, is_upper: cholesky_solve(_identity(factor), factor, is_upper))
