"""Smearing and contractions as their definitions read, in NumPy."""

import functools

import numpy as np

import pydslash as ds
from tests import reference
from tests.reference import GAMMA, GAMMA5, colour_times, dagger

DIMS = (4, 2, 6, 4)
TWISTED = (np.exp(0.7j), -1, 0, np.exp(-0.3j))
EPSILON = np.fromfunction(lambda a, b, c: (b - a) * (c - a) * (c - b) / 2, (3, 3, 3))


def gamma(n):
    return functools.reduce(np.matmul, [GAMMA[mu] for mu in range(4) if n >> mu & 1], np.eye(4))


def shift(links, psi, mu, sign, boundary):
    u = links[mu].copy()
    u.swapaxes(0, 3 - mu)[-1] *= boundary[mu]
    if sign > 0:
        return colour_times(u, reference.shift(psi, mu, 1))
    return reference.shift(colour_times(dagger(u), psi), mu, -1)


def smear(links, psi, width, steps, boundary=(1, 1, 1, 1)):
    for _ in range(steps):
        hops = sum(shift(links, psi, mu, sign, boundary) for mu in range(3) for sign in (1, -1))
        psi = psi + width**2 / (4 * steps) * (hops - 6 * psi)
    return psi


def matrices(columns):
    """Twelve columns as `[t, z, y, x, sink spin, sink colour, source spin, source colour]`."""
    return np.moveaxis(columns, 0, -1).reshape(*columns.shape[1:], 4, 3)


def random_propagator(lattice, seed, source=(3, 1, 4, 1), boundary=(1, 1, 1, -1)):
    columns = reference.random_spinors(lattice.dims, 12, seed)
    prop = ds.Propagator.from_columns(ds.Spinor.from_array(lattice, columns), source, boundary)
    return prop, matrices(columns)


def project(density, momenta, source=(0, 0, 0, 0)):
    """`[momentum, t]` from a density `[t, z, y, x]`, by Fourier transform."""
    centred = np.roll(density, [-x for x in source], axis=(3, 2, 1, 0))
    spectrum = np.fft.ifftn(centred, axes=(1, 2, 3), norm="forward")
    return np.array([spectrum[:, z, y, x] for x, y, z in momenta])


def meson_density(quark, antiquark, sink, source):
    backward = np.einsum("ij,...kbja,kl->...ialb", GAMMA5, antiquark.conj(), GAMMA5)
    return np.einsum("ij,...jakb,kl,...lbia->...", sink, quark, source, backward, optimize=True)


def nucleon_density(up, down, projector):
    c5 = GAMMA[1] @ GAMMA[3] @ GAMMA5
    d = np.einsum("ij,...jbkB,lk->...iblB", c5, down, c5)
    diquark = np.einsum("abc,ABC,...ianA,...iblB->...cCnl", EPSILON, EPSILON, up, d, optimize=True)
    direct = np.einsum("...cCll,...mcnC,nm->...", diquark, up, projector)
    return direct + np.einsum("...cCnl,...mclC,nm->...", diquark, up, projector)


def close(found, expected, tol=1e-13):
    assert np.shape(found) == np.shape(expected)
    return np.abs(found - expected).max() <= tol * np.abs(expected).max()
