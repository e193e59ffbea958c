"""The examples run, at a tiny size."""

import re
import runpy
import sys

import numpy as np
import pytest

from tests.commands import ROOT


@pytest.fixture
def example(monkeypatch, capsys):
    def values(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name))
        found = np.array(re.findall(r"(\S+) \+- (\S+)", capsys.readouterr().out), float)
        assert np.isfinite(found).all()
        return found[:, 0]

    return values


def test_spectrum(example):
    pion, rho, nucleon = example("spectrum.py", 4, 16, 4)
    assert 0 < pion < rho < nucleon


def test_loops(example):
    scalar, pseudoscalar = example("loops.py", 4, 4, 16).reshape(2, 4)
    # The first term of the hopping expansion is 12 times 2 kappa.
    assert scalar == pytest.approx([3.6] * 4, rel=0.15) and np.abs(pseudoscalar).max() < 0.3


def test_form_factor(example):
    charge, moving = example("form_factor.py", 4, 8, 3)
    assert charge == 1 and 0 < moving < charge
