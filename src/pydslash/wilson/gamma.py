"""Gamma matrices in the DeGrand-Rossi basis, numbered as in Chroma."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from pydslash.errors import whole_number
from pydslash.layout.spinor import spin_matrix

Gamma = int | np.ndarray  # the n of Gamma(n), or any 4x4 matrix
Gammas = Gamma | Sequence[Gamma]
GAMMA5 = 15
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


def gamma_matrix(name: str, value: object) -> np.ndarray:
    """The matrix that a user gave, or gave the number of."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return spin_matrix(name, value)
    return gamma(whole_number(name, value, below=16))


def gamma_matrices(value: object) -> np.ndarray:
    """One such matrix `[4, 4]`, or a list of them `[count, 4, 4]`."""
    if not isinstance(value, Iterable) or isinstance(value, str):
        return gamma_matrix("gamma", value)
    entries = list(value)
    if not entries or np.array(entries[0], object).ndim == 1:
        return spin_matrix("gamma", value)
    return np.array([gamma_matrix("each gamma", entry) for entry in entries])


def partner(matrix: np.ndarray, spin: int) -> tuple[int, complex]:
    """The column and the value of the one entry in a row of a product of gamma matrices."""
    (column,) = np.flatnonzero(matrix[spin])
    return int(column), complex(matrix[spin, column])
