import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.measure import textbook
from tests.measure.textbook import DIMS, close, gamma, project, random_propagator

MOMENTA = [(0, 0, 0), (1, 0, -2), (-1, 1, 1)]
MATRIX = reference.gaussian((4, 4), 7)


def test_mesons_of_unequal_quarks_equal_their_definition(device):
    lattice = ds.Lattice(DIMS, device)
    (prop, s), (other, s2) = random_propagator(lattice, 1), random_propagator(lattice, 2)

    def expected(sink, source):
        return project(textbook.meson_density(s, s2, sink, source), MOMENTA, prop.source)

    found = ds.meson(prop, range(16), MOMENTA, other=other)
    assert close(found, np.array([expected(gamma(n), gamma(n)) for n in range(16)]))
    found = ds.meson(prop, [MATRIX, 7], MOMENTA, other=other, source_gamma=15)
    assert close(found, np.array([expected(sink, gamma(15)) for sink in (MATRIX, gamma(7))]))
    assert close(ds.meson(prop, MATRIX, other=other), expected(MATRIX, MATRIX)[0])


def test_the_nucleon_equals_its_definition(device):
    lattice = ds.Lattice(DIMS, device)
    (up, u), (down, d) = random_propagator(lattice, 1), random_propagator(lattice, 2)
    wrapped = np.array([1, 1, 1, -1])
    expected = project(textbook.nucleon_density(u, d, MATRIX), MOMENTA, up.source) * wrapped
    assert close(ds.nucleon(up, MATRIX, MOMENTA, other=down), expected)
    for name, sign in (("positive", 1), ("negative", -1)):
        density = textbook.nucleon_density(u, u, (np.eye(4) + sign * gamma(8)) / 2)
        assert close(ds.nucleon(up, name), project(density, MOMENTA, up.source)[0] * wrapped)


@pytest.mark.parametrize("boundary", [(1, 1, 1, -1), (np.exp(0.5j), 1, -1, np.exp(0.9j))])
def test_correlators_do_not_depend_on_where_the_boundary_lies(boundary):
    lattice, links = ds.Lattice(DIMS), reference.random_links(DIMS, spread=0.3)

    def measured(site):
        gauge = ds.Gauge.from_array(lattice, np.roll(links, site, axis=(4, 3, 2, 1)))
        twisted, plain = (
            ds.propagator(ds.Wilson(gauge, mass=0.5, boundary=phases), site, 1e-13)
            for phases in (boundary, (1, 1, 1, 1))
        )
        return ds.nucleon(twisted, momenta=MOMENTA), ds.meson(twisted, 15, MOMENTA, other=plain)

    for here, there in zip(measured((0, 0, 0, 0)), measured((3, 1, 4, 2)), strict=True):
        assert close(there, here, 1e-11)


def test_loops_equal_their_definition(device):
    lattice = ds.Lattice(DIMS, device)
    eta, psi = (reference.random_spinors(DIMS, 12, seed) for seed in (1, 2))
    densities = np.einsum("n...ia,gij,n...ja->ng...", eta.conj(), [gamma(6), MATRIX], psi)
    expected = np.array([[project(each, MOMENTA) for each in column] for column in densities])
    fields = [ds.Spinor.from_array(lattice, array) for array in (eta, psi)]
    assert close(ds.loops(*fields, [6, MATRIX], MOMENTA), expected)
    assert close(ds.loops(*fields, 6), expected[:, 0, 0])


@pytest.fixture(scope="module")
def small():
    """An operator, and its inverse `[t, z, y, x, spin, colour]` twice over by dense algebra."""
    dims = (4, 2, 2, 4)
    links, shape = reference.random_links(dims, spread=0.4), (*dims[::-1], 4, 3)
    matrix = reference.wilson(links, np.eye(768).reshape(-1, *shape), 0.3).reshape(768, 768).T
    dirac = ds.Wilson(ds.Gauge.from_array(ds.Lattice(dims), links), mass=0.3)
    return dirac, np.linalg.inv(matrix).reshape(shape * 2)


def test_stochastic_loops_tend_to_the_trace(small):
    dirac, inverse = small
    exact = np.einsum("ij,tzyxjatzyxia->t", gamma(0) + gamma(15), inverse)
    sources = ds.noise_sources(dirac.lattice, 20, seed=1, dilution=("spin", "colour"))
    stream = ds.solve_stream(dirac, sources, 1e-8)
    pieces = [ds.loops(eta, solution.x, gamma(0) + gamma(15)) for eta, solution in stream]
    samples = np.concatenate(pieces).reshape(20, 12, -1).sum(axis=1)
    error = samples.std(axis=0, ddof=1) / np.sqrt(20)
    assert (np.abs(samples.mean(axis=0) - exact) < 3 * error).all()
    assert (error < 0.01 * np.abs(exact)).all()


def test_the_three_point_function_equals_the_sum_over_the_sink(small):
    dirac, inverse = small
    prop, site = ds.propagator(dirac, (1, 0, 1, 3), 1e-13), (3, 1, 0, 1)
    sequential = ds.propagator(dirac, ds.sequential_source(prop, 2, MATRIX, (1, 0, 0)), 1e-13)
    wave = np.exp(2j * np.pi * (np.arange(4) - 1) / 4)
    back, to_sink, to_current = inverse[site][:, :, 1], inverse[1], inverse[..., *site, :, :]
    closed = np.einsum("x,mczyxia,ij,zyxja...->mc...", wave, back, MATRIX, to_sink, optimize=True)
    density = np.einsum("mctzyxkb,kl,tzyxlbnc,nm->tzyx", closed, gamma(9), to_current, gamma(2))
    found = ds.three_point(prop, sequential, 9, MOMENTA[::2], source_gamma=2)
    assert close(found, project(density, MOMENTA[::2], prop.source), 1e-11)


@pytest.mark.parametrize(
    ("adjoint", "options"), [(True, {}), (False, {"csw": 1.1, "anisotropy": (2, 0.9)})]
)
def test_the_conserved_current_obeys_its_ward_identity(adjoint, options):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS), reference.random_links(DIMS, spread=0.4))
    dirac = ds.Wilson(gauge, mass=0.5, boundary=(np.exp(0.3j), 1, -1, np.exp(0.9j)), **options)
    dirac, p = dirac.H if adjoint else dirac, np.array([1, 0, 0])
    prop = ds.propagator(dirac, (3, 1, 4, 3), 1e-13)
    sequential = ds.propagator(dirac, ds.sequential_source(prop, 2, momentum=p), 1e-13)
    current = [ds.conserved_current(prop, sequential, mu, MOMENTA) for mu in range(4)]
    steps = np.exp(2j * np.pi * np.divide(MOMENTA, DIMS[:3]))
    divergence = current[3] - np.roll(current[3], 1, axis=1)
    divergence += sum((1 - steps[:, [k]]) * current[k] for k in range(3))
    # The quark is made at the source, and ends at the sink with both momenta.
    expected = np.zeros_like(divergence)
    expected[:, 0] = ds.meson(prop, momenta=[p])[0, 2]
    expected[:, 2] = -ds.meson(prop, momenta=p + MOMENTA)[:, 2]
    assert close(divergence, expected, 1e-10)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("less than 16", lambda prop: ds.meson(prop, 16)),
        ("each gamma", lambda prop: ds.meson(prop, [1, "pion"])),
        ("gamma must", lambda prop: ds.meson(prop, [])),
        ("momenta", lambda prop: ds.meson(prop, momenta=(1, 0, 0))),
        ("momenta", lambda prop: ds.nucleon(prop, momenta=[])),
        ("source at", lambda prop: ds.meson(prop, other=ds.Propagator.from_columns(prop.x))),
        ("ds.propagator returns", lambda prop: ds.nucleon(prop.x)),
        ("projector", lambda prop: ds.nucleon(prop, "up")),
        ("mismatched columns", lambda prop: ds.loops(prop.x, ds.Spinor.zeros(prop.x.lattice))),
        ("separation", lambda prop: ds.sequential_source(prop, 4)),
        ("no operator", lambda prop: ds.conserved_current(prop, prop)),
    ],
)
def test_mistakes_are_named(cause, call):
    with pytest.raises(ds.InputError, match=cause):
        call(random_propagator(ds.Lattice(DIMS), 1)[0])
