"""Staples, smearing and gauge conditions in NumPy. They share nothing with the package."""

import numpy as np
from scipy.linalg import expm

from tests.reference import dagger, shift


def staples(links, mu, directions=4):
    total = 0
    for nu in set(range(directions)) - {mu}:
        u, v = links[mu], links[nu]
        total = total + v @ shift(u, nu, 1) @ dagger(shift(v, mu, 1))
        total = total + shift(dagger(v) @ u @ shift(v, mu, 1), nu, -1)
    return total


def trace(matrices):
    return np.trace(matrices, axis1=-1, axis2=-2)


def algebra_part(matrices):
    half = (matrices - dagger(matrices)) / 2
    return half - trace(half)[..., None, None] * np.eye(3) / 3


def stout(links, rho, directions):
    new = links.copy()
    for mu in range(directions):
        omega = rho * staples(links, mu, directions) @ dagger(links[mu])
        new[mu] = expm(algebra_part(omega)) @ links[mu]
    return new


def nearest_su3(matrices):
    """With V = L diag(s) R, it is L diag(exp(i a)) R, where sum s cos(a) is largest.

    The determinant fixes the sum of the angles, and at the maximum all s sin(a) are equal. That
    leaves one equation for the angle of the smallest s, which is solved by bisection.
    """
    left, s, right = np.linalg.svd(matrices)
    total = -np.angle(np.linalg.det(left @ right))
    low, high = np.zeros_like(total), total
    for _ in range(60):
        last = (low + high) / 2
        angles = np.arcsin(s[..., 2:] / np.maximum(s, 1e-300) * np.sin(last)[..., None])
        angles[..., 2] = last
        beyond = abs(angles.sum(axis=-1)) > abs(total)
        low, high = np.where(beyond, low, last), np.where(beyond, last, high)
    return left * np.exp(1j * angles)[..., None, :] @ right


def ape(links, alpha, directions):
    new = links.copy()
    for mu in range(directions):
        mean = staples(links, mu, directions) / (2 * directions - 2)
        new[mu] = nearest_su3((1 - alpha) * links[mu] + alpha * mean)
    return new


def transformed(links, g):
    return np.array([g @ links[mu] @ dagger(shift(g, mu, 1)) for mu in range(4)])


def gauge_residual(links, directions):
    a = algebra_part(links)
    divergence = sum(a[mu] - shift(a[mu], mu, -1) for mu in range(directions))
    return trace(divergence @ dagger(divergence)).real.mean() / 3


def su3_defect(links):
    return max(abs(links @ dagger(links) - np.eye(3)).max(), abs(np.linalg.det(links) - 1).max())
