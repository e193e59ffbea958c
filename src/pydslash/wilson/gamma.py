"""Gamma matrices in the DeGrand-Rossi basis, numbered as in Chroma."""

from functools import reduce

import numpy as np

from pydslash.errors import whole_number

GAMMAS = np.array(
    [
        [[0, 0, 0, 1j], [0, 0, 1j, 0], [0, -1j, 0, 0], [-1j, 0, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
        [[0, 0, 1j, 0], [0, 0, 0, -1j], [-1j, 0, 0, 0], [0, 1j, 0, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],
    ]
)


def gamma(n: int) -> np.ndarray:
    """gx^n0 gy^n1 gz^n2 gt^n3, with n0 the lowest bit of n. `gamma(15)` is g5."""
    n = whole_number("a gamma matrix's number", n, below=16)
    return reduce(
        np.matmul, (GAMMAS[mu] for mu in range(4) if n >> mu & 1), np.eye(4, dtype=complex)
    )


def partner(matrix: np.ndarray, spin: int) -> tuple[int, complex]:
    """The column and the value of the one entry in a row of a product of gamma matrices."""
    (column,) = np.flatnonzero(matrix[spin])
    return int(column), complex(matrix[spin, column])
