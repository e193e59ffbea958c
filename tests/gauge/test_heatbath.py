import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import pydslash as ds
from pydslash.gauge.heatbath import distance_from_best
from pydslash.kernels.buffer import Records
from pydslash.kernels.cpu import Cpu
from pydslash.kernels.trace import argument
from pydslash.layout.field import Layout
from pydslash.layout.noise import Generator, Stream
from tests import reference
from tests.gauge import textbook

DIMS = (6, 4, 2, 6)  # odd half extents, and an extent whose two neighbours are one site


def hot(device="cpu", dims=DIMS):
    return ds.Gauge.random(ds.Lattice(dims, device), seed=3)


def chain(gauge, beta, skipped, kept):
    gauge = ds.heatbath(gauge, beta, seed=1, sweeps=skipped)
    for _ in range(kept):
        gauge = ds.heatbath(gauge, beta, seed=1)
        yield gauge


def within_errors(values, expected, largest_error):
    bins = np.reshape(values, (20, -1)).mean(axis=1)
    error = stats.sem(bins)
    return error < largest_error and abs(bins.mean() - expected) < 3 * error


def test_the_bits_are_the_same_on_every_device(device):
    found, expected = (ds.heatbath(hot(each), 5.7, 1, sweeps=2) for each in (device, "cpu"))
    assert np.array_equal(found.to_array(), expected.to_array())


@pytest.mark.parametrize(("threads", "bits"), [(1, 128), (1, 512), (3, None)])
def test_the_bits_are_the_same_for_any_threads_and_vectors(threads, bits):
    dims = (8, 6, 6, 8)
    found, expected = (ds.heatbath(hot(cpu, dims), 2, 1) for cpu in (Cpu(threads, bits), Cpu(1)))
    assert np.array_equal(found.to_array(), expected.to_array())


def test_a_chain_can_be_cut_anywhere_and_leaves_its_start_alone():
    start = hot()
    whole = ds.heatbath(start, 5.7, 1, sweeps=3).to_array()
    first = ds.heatbath(start, 5.7, 1)
    assert np.array_equal(ds.heatbath(first, 5.7, 1, sweeps=2).to_array(), whole)
    uncounted = ds.Gauge.from_array(first.lattice, first.to_array())
    with pytest.raises(ds.InputError, match="give first="):
        ds.heatbath(uncounted, 5.7, 1)
    continued = ds.heatbath(uncounted, 5.7, 1, sweeps=2, first=1)
    assert np.array_equal(continued.to_array(), whole)
    assert pickle.loads(pickle.dumps(continued)).sweeps == 3
    assert np.array_equal(start.to_array(), hot().to_array())
    for seed, sweep in ((2, 0), (1 + 2**32, 0), (1, 1), (1, 2**32 - 1)):
        assert (ds.heatbath(start, 5.7, seed, first=sweep).to_array() != first.to_array()).all()


def test_overrelaxation_moves_the_links_but_keeps_the_action_and_the_group():
    without, with_it = (ds.heatbath(hot(), 6, 1, overrelaxation=n).to_array() for n in (0, 200))
    assert abs(reference.plaquette(with_it) - reference.plaquette(without)) < 1e-14
    assert abs(with_it - without).mean() > 0.3
    assert textbook.su3_defect(with_it) < 3e-15


def test_rounded_links_return_to_the_group():
    rounded = ds.Gauge.from_array(ds.Lattice(DIMS), hot().to_array().astype("c8"))
    links = ds.heatbath(rounded, 6, 1, first=0, overrelaxation=0).to_array()
    assert textbook.su3_defect(links) < 3e-15


def _draw(item, out, alpha, generator, sweep):
    distance = distance_from_best(alpha, lambda draw: generator.uniforms(item, sweep, draw))
    out.store(item.site, [distance])


@pytest.mark.parametrize("alpha", [0.0, 0.3, 0.84, 0.86, 3.0, 20.0, 500.0])
def test_a_subgroups_rotation_has_the_exact_distribution(alpha):
    layout = Layout.of(ds.Lattice((16, 16, 16, 16)), 1, "double")
    geometry, generator = layout.geometry, Generator.of(layout, 7, Stream.HEATBATH)
    out = layout.lattice.device.table(np.zeros(16**4), Records("f64", 1, geometry.sublattices))
    layout.bind(_draw, geometry.sites(), out, alpha, generator, argument(int(100 * alpha))).run()
    d = np.linspace(0, 2, 400_001)
    below = integrate.cumulative_trapezoid(np.sqrt(d * (2 - d)) * np.exp(-alpha * d), initial=0)
    assert stats.kstest(out.array, lambda x: np.interp(x, d, below / below[-1])).pvalue > 0.003


def one_plaquette(beta):
    """The mean of Re tr U / 3 with the weight exp(beta Re tr U / 3), over U's eigenvalues."""
    a, b = np.meshgrid(*[np.linspace(0, 2 * np.pi, 64, endpoint=False)] * 2)
    trace = (np.cos(a) + np.cos(b) + np.cos(a + b)) / 3
    haar = (np.sin((a - b) / 2) * np.sin(a + b / 2) * np.sin(b + a / 2)) ** 2
    return np.average(trace, weights=haar * np.exp(beta * trace))


@pytest.mark.parametrize("beta", [0, 1, 2])
def test_the_plaquette_at_strong_coupling(beta):
    u = one_plaquette(beta)
    plaquettes = [g.plaquette() for g in chain(hot(dims=(6, 6, 6, 6)), beta, 10, 100)]
    assert within_errors(plaquettes, u + 4 * u**5, 4e-4)


def test_the_plaquette_at_beta_5_7():
    start = ds.Gauge.unit(ds.Lattice((8, 8, 8, 8)))
    assert within_errors([g.plaquette() for g in chain(start, 5.7, 40, 200)], 0.5492, 7e-4)


def test_the_schwinger_dyson_equation_holds_at_weak_coupling():
    """Integration by parts over one link: 8 <Re tr U S^+> = beta <|its algebra part|^2>."""
    beta, ratios = 12, []
    for gauge in chain(ds.Gauge.unit(ds.Lattice((4, 4, 4, 4))), beta, 20, 200):
        links = gauge.to_array()
        loops = np.array(
            [links[mu] @ reference.dagger(textbook.staples(links, mu)) for mu in range(4)]
        )
        force = (abs(textbook.algebra_part(loops)) ** 2).sum()
        ratios.append(beta * force / (8 * textbook.trace(loops).real.sum()))
    assert within_errors(ratios, 1, 4e-3)


def test_bad_input_is_named():
    open_links = hot().to_array()
    open_links[3, -1] = 0
    for options, message in (
        ({"beta": -1}, "beta"),
        ({"beta": np.inf}, "beta"),
        ({"seed": -1}, "seed"),
        ({"first": 2**32 - 1, "sweeps": 2}, "sweeps"),
        ({"overrelaxation": 0.5}, "overrelaxation"),
        ({"gauge": ds.Gauge.from_array(ds.Lattice(DIMS), open_links)}, "open boundaries"),
    ):
        with pytest.raises(ds.InputError, match=message):
            ds.heatbath(**{"gauge": hot(), "beta": 6, "seed": 1} | options)
