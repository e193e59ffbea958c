"""A run's numbers, against a dense inverse of the textbook operator."""

import itertools

import h5py
import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge_files import nersc

DIMS, KAPPAS, BOUNDARY = (4, 2, 2, 4), (0.11, 0.125), (1, 1, 1, -1)
LINKS = reference.random_links(DIMS, spread=0.3)
SHAPE = (*DIMS[::-1], 4, 3)
X = np.arange(DIMS[0])
RUN = """
[gauge]
files = "cfg"
[action]
kappa = [0.11, 0.125]
csw = [1.2, 0.9]
anisotropy = [1.5, 1.2]
links = {kind = "stout", rho = 0.1, steps = 1}
[[source]]
positions = [[0, 0, 0, 0], [1, 0, 1, 3]]
smearing = {width = 1, steps = 2}
[[source]]
kind = "momentum"
momentum = [1, 0, 0]
times = 2
[[source]]
kind = "noise"
count = 2
block = 2
dilution = ["spin", "colour", "time"]
[measure]
mesons = ["pion", "rho"]
nucleon = true
loops = [0, "pion"]
momenta = [[0, 0, 0], [1, 0, 0]]
sink_smearing = {width = 0.8, steps = 1, links = {kind = "ape", alpha = 0.5, steps = 1}}
[solver]
tol = 1e-12
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "cfg").write_bytes(nersc(LINKS))
    (folder / "run.toml").write_text(RUN)
    assert ds.run(folder / "run.toml").computed == 4
    return folder


@pytest.fixture(scope="module")
def gauge():
    return ds.Gauge.from_array(ds.Lattice(DIMS), LINKS)


def solved(gauge, kappa, columns):
    links, size = ds.stout_smear(gauge, 0.1, 1).to_array(), np.prod(SHAPE)
    unit = np.eye(size).reshape(size, *SHAPE)
    matrix = reference.wilson(links, unit, 0.5 / kappa - 4, BOUNDARY, (1.2, 0.9), (1.5, 1.2))
    solution = np.linalg.solve(matrix.reshape(size, size).T, columns.reshape(-1, size).T)
    return solution.T.reshape(columns.shape)


def smeared(links, psi, width, steps):
    for _ in range(steps):
        hops = sum(
            reference.colour_times(links[mu], reference.shift(psi, mu, 1))
            + reference.shift(reference.colour_times(reference.dagger(links[mu]), psi), mu, -1)
            for mu in range(3)
        )
        psi = psi + width**2 / (4 * steps) * (hops - 6 * psi)
    return psi


def source(where, profile=1):
    columns = np.zeros((12, *SHAPE), complex)
    for column in range(12):
        columns[(column, *where, ..., *divmod(column, 3))] = profile
    return columns


def meson(quark, antiquark, g, n, x0, t0):
    s, other = (each.reshape(4, 3, *SHAPE) for each in (quark, antiquark))
    left, right = reference.GAMMA5 @ g, g @ reference.GAMMA5
    density = np.einsum("ij,kbtzyxja,kl,lbtzyxia->tx", left, s, right, other.conj(), optimize=True)
    return np.roll(density @ np.exp(2j * np.pi * n * (X - x0) / DIMS[0]), -t0).real


def test_smeared_mesons_of_unequal_masses_are_averaged_over_their_sources(folder, gauge):
    results, sink_links = ds.load_results(folder / "run.toml"), ds.ape_smear(gauge, 0.5, 1)
    sites = [(0, 0, 0, 0), (1, 0, 1, 3)]
    columns = np.array([smeared(LINKS, source(site[::-1]), 1, 2) for site in sites])
    point = [solved(gauge, kappa, columns) for kappa in KAPPAS]
    sinks = {"point": point, "smeared": [smeared(sink_links.to_array(), s, 0.8, 1) for s in point]}
    channels = {"pion": [reference.GAMMA5], "rho": reference.GAMMA[:3]}
    for sink, channel, (i, j), n in itertools.product(sinks, channels, [(0, 1), (1, 1)], (0, 1)):
        expected = [
            meson(sinks[sink][i][k], sinks[sink][j][k], g, n, site[0], site[3])
            for k, site in enumerate(sites)
            for g in channels[channel]
        ]
        quarks = KAPPAS[i], KAPPAS[j]
        found = results.correlator(
            channel, source="point", sink=sink, quarks=quarks, momentum=(n, 0, 0)
        )
        assert found[0] == pytest.approx(np.mean(expected, axis=0), rel=1e-8)


def test_a_momentum_source_makes_moving_hadrons_in_coulomb_gauge(folder, gauge):
    results, fixed = ds.load_results(folder / "run.results"), ds.fix_gauge(gauge, "coulomb")
    both = np.array([source([2], np.exp(-2j * np.pi * X / DIMS[0])), source([2])])
    moving, resting = solved(fixed, 0.11, both)
    down, up = (
        ds.Propagator.from_columns(ds.Spinor.from_array(gauge.lattice, each), (0, 0, 0, 2))
        for each in (moving, resting)
    )
    expected = {
        "pion": meson(moving, resting, reference.GAMMA5, 1, 0, 2),
        "nucleon": ds.nucleon(up, momenta=[(1, 0, 0)], other=down)[0].real,
    }
    for channel, values in expected.items():
        found, at_rest = (
            results.correlator(channel, source="momentum", quarks=0.11, momentum=(n, 0, 0))[0]
            for n in (1, 0)
        )
        assert found == pytest.approx(values, rel=1e-8)
        assert found[0] > 5 * abs(at_rest[0])


def test_loops_add_up_the_pieces_of_each_noise_vector(folder, gauge):
    (path,) = (folder / "run.results").glob("*.noise.0.h5")
    with h5py.File(path) as file:
        noise = ds.Spinor.noise(gauge.lattice, 2, int(file.attrs["noise_seed"])).to_array()
        assert file["loops"].shape == (2, 2, 2, 2, 4) and file["residuals"][...].max() <= 1e-12
        assert f"CHECKSUM = {int(file.attrs['gauge_checksum'], 16):x}".encode() in nersc(LINKS)
    masks = np.eye(48).reshape(48, 1, 4, 1, 1, 1, 4, 3)
    eta = masks * noise
    psi = solved(gauge, 0.125, eta)
    wave = np.exp(2j * np.pi * X / DIMS[0])
    expected = np.einsum("dntzyxia,ij,dntzyxja,x->nt", eta.conj(), reference.GAMMA5, psi, wave)
    found = ds.load_results(folder / "run.results").loops("pion", quark=0.125, momentum=(1, 0, 0))
    assert found[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("channel", "options", "message"),
    [
        ("pion", {"source": "point"}, "say which quark kappa: this run has 0.11, 0.125"),
        ("pion", {"quarks": 0.11}, "say which source: this run has 'point', 'momentum'"),
        ("a0", {"source": "point", "quarks": 0.11}, "there is no Gamma 0"),
        ("nucleon", {"source": "point", "quarks": KAPPAS}, "one mass"),
    ],
)
def test_a_correlator_that_is_not_there_is_named(folder, channel, options, message):
    with pytest.raises(ds.InputError, match=message):
        ds.load_results(folder / "run.results").correlator(channel, **options)
