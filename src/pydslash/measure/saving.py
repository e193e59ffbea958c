"""Propagator files. docs/files.md gives their layout; any change to it needs a new version."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.io.hdf5 import write_result
from pydslash.measure.meson import meson
from pydslash.measure.propagator import Propagator, sink_then_source

FORMAT, FORMAT_VERSION = "pydslash propagator", 1


def _provenance(prop: Propagator) -> dict[str, Any]:
    dirac, lattice, origin = prop.dirac, prop.x.lattice, prop.dirac.gauge.origin
    action = dirac.action
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "dims": lattice.dims,
        "gauge_file": os.fsencode(origin.path).decode(errors="replace") if origin else "",
        "gauge_checksum": (origin and origin.checksum) or "",
        "plaquette": dirac.gauge.plaquette(),
        "kappa": dirac.kappa,
        "mass": dirac.mass,
        "csw": (action.csw_space, action.csw_time),
        "anisotropy": (action.xi0, action.nu),
        "boundary": np.array(action.boundary, complex),
        "adjoint": dirac.adjoint,
        "source": prop.source,
        "tol": prop.tol,
        "history": "\n".join(prop.history),
        "solve_seconds": prop.seconds,
        "memory": prop.memory,
        "device": lattice.device.describe(),
        "grid": lattice.grid,
    }


def save_propagator(
    prop: Propagator, path: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Write a propagator as HDF5, with its pion correlator, its residuals and what made it."""
    datasets = {"pion": meson(prop), "residuals": prop.residuals, "iterations": prop.iterations}
    columns = prop.x.local_array()
    field = "propagator", lambda t: sink_then_source(columns[:, t])
    write_result(
        Path(path).expanduser(), overwrite, _provenance(prop), datasets, prop.x.lattice, field
    )
