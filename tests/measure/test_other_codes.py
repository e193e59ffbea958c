"""Smeared sources, anisotropy, all mesons and the proton, against Chroma's regression outputs."""

import numpy as np
import pytest

import pydslash as ds


def smeared_propagator(case, device="cpu"):
    gauge = ds.load_gauge(case["gauge"], device)
    options = {key: case.get(key) for key in ("csw", "boundary", "anisotropy")}
    source = ds.point_source(gauge.lattice, case["source"])
    source = ds.gaussian_smear(source, gauge, **case["smearing"])
    return ds.propagator(ds.Wilson(gauge, case["kappa"], **options), source)


@pytest.mark.parametrize("name", ["chroma_anisotropic_wilson", "chroma_anisotropic_clover"])
def test_chromas_anisotropic_pion(correlators, name):
    case = correlators[name]
    pion = ds.meson(smeared_propagator(case))
    assert pion == pytest.approx(case["pion"], rel=case["rtol"], abs=0)


def test_chromas_sixteen_mesons_and_proton(correlators, device):
    case = correlators["chroma_smeared"]
    prop = smeared_propagator(case, device)
    assert ds.meson(prop) == pytest.approx(case["pion"], rel=case["rtol"], abs=0)
    for n, found in enumerate(ds.meson(prop, range(16))):
        expected = np.array(case["mesons"][str(n)])
        assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()
    proton = np.array(case["proton_re_im"]) @ [1, 1j]
    assert ds.nucleon(prop, "polarized") == pytest.approx(proton, rel=5e-5, abs=0)
