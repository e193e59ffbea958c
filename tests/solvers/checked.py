"""Solves whose residuals the textbook operator confirms."""

import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.reference import norms


def confirmed(dirac, links, b, tol=1e-10, **options):
    solution = ds.solve(dirac, ds.Spinor.from_array(dirac.lattice, b), tol, **options)
    action = dirac.action
    pairs = (action.csw_space, action.csw_time), (action.xi0, action.nu)
    image = reference.wilson(links, solution.x.to_array(), dirac.mass, action.boundary, *pairs)
    residuals = norms(image - b) / np.where(norms(b) > 0, norms(b), 1)
    assert residuals.max() <= tol
    assert solution.residuals == pytest.approx(residuals, rel=1e-3, abs=1e-15)
    return solution
