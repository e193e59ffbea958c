"""The operator as a textbook writes it, in NumPy. It shares nothing with the package."""

import itertools

import numpy as np

S1, S2, S3 = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
ZERO = np.zeros((2, 2))
GAMMA = [
    np.block([[ZERO, block], [block.conj().T, ZERO]])
    for block in (1j * S1, -1j * S2, 1j * S3, np.eye(2))
]
GAMMA5 = np.diag([1, 1, -1, -1])
ANTIPERIODIC = (1, 1, 1, -1)


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def shift(field, mu, step):
    """field(x + step mu), for arrays [..., t, z, y, x, a, b]."""
    return np.roll(field, -step, axis=-3 - mu)


def colour_times(matrices, psi):
    return psi @ matrices.swapaxes(-1, -2)


def dslash(links, psi, boundary=ANTIPERIODIC, spatial_weight=1):
    total = 0
    for mu in range(4):
        u = links[mu].astype(complex)
        u.swapaxes(0, 3 - mu)[-1] *= boundary[mu]
        forward = (np.eye(4) - GAMMA[mu]) @ colour_times(u, shift(psi, mu, 1))
        backward = (np.eye(4) + GAMMA[mu]) @ shift(colour_times(dagger(u), psi), mu, -1)
        total = total + (forward + backward) * (spatial_weight if mu < 3 else 1)
    return total


def field_strength(links, mu, nu):
    u, v = links[mu], links[nu]
    u_up, v_right = shift(u, nu, 1), shift(v, mu, 1)
    q = u @ v_right @ dagger(u_up) @ dagger(v)
    q = q + shift(v_right @ dagger(u_up) @ dagger(v) @ u, mu, -1)
    q = q + shift(shift(dagger(u_up) @ dagger(v) @ u @ v_right, mu, -1), nu, -1)
    q = q + shift(dagger(v) @ u @ v_right @ dagger(u_up), nu, -1)
    return (q - dagger(q)) / 8


def wilson(links, psi, mass, boundary=ANTIPERIODIC, csw=(0, 0), anisotropy=(1, 1)):
    xi0, nu = anisotropy
    result = (mass + 1 + 3 * nu / xi0) * psi - dslash(links, psi, boundary, nu / xi0) / 2
    for a, b in itertools.combinations(range(4), 2) if any(csw) else ():
        coefficient = csw[1] if b == 3 else csw[0] / xi0
        term = GAMMA[a] @ GAMMA[b] @ colour_times(field_strength(links, a, b), psi)
        result = result - coefficient / 2 * term
    return result


def plaquette(links):
    loops = [
        links[a] @ shift(links[b], a, 1) @ dagger(shift(links[a], b, 1)) @ dagger(links[b])
        for a, b in itertools.combinations(range(4), 2)
    ]
    return np.trace(loops, axis1=-1, axis2=-2).real.mean() / 3


def gaussian(shape, seed):
    generator = np.random.default_rng(seed)
    return generator.normal(size=shape) + 1j * generator.normal(size=shape)


def su3(shape, seed, spread=None):
    """Random SU(3) matrices; with a `spread`, near the identity."""
    matrices = gaussian((*shape, 3, 3), seed)
    left, _, right = np.linalg.svd(matrices if spread is None else np.eye(3) + spread * matrices)
    unitary = left @ right
    return unitary / np.linalg.det(unitary)[..., None, None] ** (1 / 3)


def random_links(dims, seed=1, spread=None):
    return su3((4, *dims[::-1]), seed, spread)


def random_spinors(dims, count, seed=2):
    return gaussian((count, *dims[::-1], 4, 3), seed)


def norms(columns):
    return np.linalg.norm(columns.reshape(len(columns), -1), axis=1)


def error(found, expected):
    """The largest relative error of a column."""
    assert found.shape == expected.shape
    return (norms(found - expected) / norms(expected)).max()
