import numpy as np
import pytest
import scipy.stats

import pydslash as ds
from pydslash.kernels.buffer import Records
from pydslash.kernels.cpu import Cpu
from pydslash.kernels.device import Domain
from pydslash.layout.noise import philox
from tests import reference

DIMS = (4, 2, 6, 4)


def test_philox_gives_the_known_answers_of_random123(device):
    def kernel(item, out, given):
        words = [given.load(item.site, index) for index in range(6)]
        out.store(item.site, philox(words[:4], words[4:]))

    device = ds.Lattice(DIMS, device).device
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    given = device.table(np.array([[0] * 6, digits_of_pi]), Records("i64", 6))
    out = device.table(np.zeros((2, 4)), Records("i64", 4))
    device.bind(kernel, Domain(range(2)), out, given).run()
    assert device.download(out.array).tolist() == [
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ]


@pytest.mark.parametrize("kind", ["z4", "z2", "gaussian"])
def test_noise_has_the_same_bits_for_any_batch_width_and_device(device, kind):
    whole = ds.Spinor.noise(ds.Lattice(DIMS, Cpu(1, 128)), 16, seed=2**40 + 1, kind=kind).to_array()
    part = ds.Spinor.noise(ds.Lattice(DIMS, device), 3, seed=2**40 + 1, kind=kind, first=5)
    assert np.array_equal(part.to_array(), whole[5:8])


def test_noise_has_its_distribution_and_is_uncorrelated():
    lattice = ds.Lattice((8, 8, 8, 8))
    z4, z2, normal = (
        ds.Spinor.noise(lattice, 2, 1, kind=k).to_array() for k in ("z4", "z2", "gaussian")
    )
    values, counts = np.unique(z4, return_counts=True)
    assert set(values) == {1, 1j, -1, -1j} and scipy.stats.chisquare(counts).pvalue > 0.001
    assert set(np.unique(z2)) == {1, -1}
    assert scipy.stats.kstest(normal.view(float).ravel() * 2**0.5, "norm").pvalue > 0.001
    others = [z2, z4[::-1], ds.Spinor.noise(lattice, 2, seed=1 + 2**32).to_array()]
    for other in others + [np.roll(z4, 1, axis) for axis in range(1, 7)]:
        assert abs(np.vdot(z4, other)) < 4 * z4.size**0.5


def test_random_links_are_su3_and_the_same_on_every_device(device):
    gauge = ds.Gauge.random(ds.Lattice(DIMS, device), seed=3)
    links = gauge.to_array()
    assert np.array_equal(links, ds.Gauge.random(ds.Lattice(DIMS, Cpu(1, 128)), seed=3).to_array())
    assert np.abs(links @ reference.dagger(links) - np.eye(3)).max() < 2e-15
    assert np.abs(np.linalg.det(links) - 1).max() < 4e-15
    assert np.mean(np.abs(np.trace(links, axis1=-1, axis2=-2)) ** 2) == pytest.approx(1, abs=0.15)
    assert gauge.plaquette() == pytest.approx(reference.plaquette(links), abs=1e-15)
