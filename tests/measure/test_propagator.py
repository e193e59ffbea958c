import collections
import functools
import itertools

import h5py
import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.reference import GAMMA, GAMMA5


@pytest.mark.parametrize(
    "name",
    [
        "chroma_point_dirichlet",
        "grid_8x8x8x4_wilson",
        "grid_8x8x8x4_clover",
        "scipy_6x6x6x6",
        "scipy_4x4x4x8",
    ],
)
def test_the_pion_of_other_codes(correlators, device, name):
    case = correlators[name]
    dirac = ds.Wilson(
        ds.load_gauge(case["gauge"], device),
        case["kappa"],
        csw=case["csw"],
        boundary=case["boundary"],
    )
    prop = ds.propagator(dirac, source=case["source"])
    assert ds.meson(prop) == pytest.approx(case["pion"], rel=case["rtol"], abs=0)
    assert prop.residuals.max() <= 1e-10 and len(prop.history) == 1


def free_pion(size, extent, mass):
    """The exact correlator on unit links, from momentum sums in 60 digits."""
    import mpmath  # which a bare GPU host need not have

    with mpmath.workdps(60):
        times = [mpmath.pi * (2 * n + 1) / extent for n in range(extent)]
        waves = mpmath.matrix([[mpmath.expj(p * t) / extent for p in times] for t in range(extent)])
        counts = collections.Counter(
            tuple(sorted(min(n, size - n) for n in ns))
            for ns in itertools.product(range(size), repeat=3)
        )
        total = np.zeros(extent, object)
        for ns, count in counts.items():
            space = [2 * mpmath.pi * n / size for n in ns]
            sines2 = sum(mpmath.sin(p) ** 2 for p in space)
            masses = [mass + sum(1 - mpmath.cos(p) for p in (*space, q)) for q in times]
            for weight, numerators in (
                (1, masses),
                (sines2, [1] * extent),
                (1, map(mpmath.sin, times)),
            ):
                terms = [
                    n / (m**2 + sines2 + mpmath.sin(q) ** 2)
                    for n, m, q in zip(numerators, masses, times, strict=True)
                ]
                total += [count * weight * abs(x) ** 2 for x in waves * mpmath.matrix(terms)]
        return (12 * total / size**3).astype(float)


def test_a_heavy_quark_is_right_on_every_time_slice():
    dirac = ds.Wilson(ds.Gauge.unit(ds.Lattice((8, 8, 8, 64))), mass=2)
    exact, prop = free_pion(8, 64, 2), ds.propagator(dirac, source=(1, 2, 3, 5))
    assert exact[32] < 1e-30
    assert ds.meson(prop) == pytest.approx(exact, rel=1e-6, abs=0)
    assert prop.residuals.max() <= 1e-10


def test_a_heavy_quark_behind_a_dirichlet_wall(device):
    links = reference.random_links((2, 2, 2, 24), spread=0.3)
    dirac = ds.Wilson(
        ds.Gauge.from_array(ds.Lattice((2, 2, 2, 24), device), links), mass=6, boundary=(1, 1, 1, 0)
    )
    x = source = ds.Spinor.point(dirac.lattice).to_array()
    for _ in range(150):  # the hopping expansion is exact to rounding on each site
        x = (source + reference.dslash(links, x, (1, 1, 1, 0)) / 2) / 10
    exact = (np.abs(x) ** 2).sum(axis=(0, 2, 3, 4, 5, 6))
    assert exact[-1] < 1e-40
    assert ds.meson(ds.propagator(dirac)) == pytest.approx(exact, rel=1e-6, abs=0)


@pytest.fixture
def prop(device):
    return ds.propagator(
        ds.Wilson(ds.Gauge.random(ds.Lattice((4, 2, 6, 4), device)), mass=0.2), (3, 1, 4, 1)
    )


def test_the_array_has_sink_indices_before_source_indices(prop):
    columns = np.einsum("tzyxsSaA->SAtzyxsa", prop.to_array()).reshape(12, 4, 6, 2, 4, 4, 3)
    image = reference.wilson(prop.dirac.gauge.to_array(), columns, 0.2)
    assert np.allclose(image[:, 1, 4, 1, 3].reshape(12, 12), np.eye(12), atol=1e-9)


@pytest.mark.parametrize("n", [0, 1, 2, 7, 9, 12, 15])
def test_mesons_with_momenta_equal_their_definition(prop, n):
    g = functools.reduce(np.matmul, [GAMMA[mu] for mu in range(4) if n >> mu & 1], np.eye(4))
    s = np.roll(prop.to_array(), (-1, -4, -1, -3), axis=(0, 1, 2, 3))
    density = np.einsum(
        "ij,...jkab,kl,...ilab->...", GAMMA5 @ g, s, g @ GAMMA5, s.conj(), optimize=True
    )
    spectrum = np.fft.ifftn(density, axes=(1, 2, 3), norm="forward")
    found = ds.meson(prop, gamma=n, momenta=[(0, 0, 0), (1, 0, -2)])
    assert np.allclose(found, [spectrum[:, 0, 0, 0], spectrum[:, -2, 0, 1]], atol=1e-14)
    assert np.allclose(ds.meson(prop, n), found[0].real, atol=1e-14)
    with pytest.raises(ds.InputError, match="momenta"):
        ds.meson(prop, momenta=[(0.5, 0, 0)])


def test_the_saved_file_holds_the_propagator_and_what_made_it(prop, tmp_path):
    ds.save_propagator(prop, tmp_path / "prop.h5")
    with h5py.File(tmp_path / "prop.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == (b"pydslash propagator", 1)
        assert (file.attrs["mass"], file.attrs["source"].tolist()) == (0.2, [3, 1, 4, 1])
        assert np.array_equal(file["propagator"], prop.to_array())
        assert np.array_equal(file["pion"], ds.meson(prop))
        assert np.array_equal(file["residuals"], prop.residuals)
    with pytest.raises(ds.FileError, match="exists"):
        ds.save_propagator(prop, tmp_path / "prop.h5")
