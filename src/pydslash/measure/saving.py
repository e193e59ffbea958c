"""Propagator files, as HDF5 or as Chroma's SciDAC. docs/files.md gives their layouts.

An entry may be added within a version. Removing one, or changing its meaning, needs a new version.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError, InputError, one_of
from pydslash.io import chroma, hdf5, lime
from pydslash.io.output import about
from pydslash.io.reader import first_bytes
from pydslash.io.stored import StoredField
from pydslash.kernels.device import Device
from pydslash.layout.lattice import Lattice
from pydslash.layout.memory import require_room
from pydslash.layout.spinor import Spinor
from pydslash.measure.meson import meson
from pydslash.measure.propagator import Propagator, check_propagator, sink_then_source
from pydslash.mrhs.batches import SPINOR_BYTES
from pydslash.parallel.grid import spelled
from pydslash.parallel.ranks import ranks_of
from pydslash.wilson.operator import Wilson, check_operator

FORMAT, FORMAT_VERSION = "pydslash propagator", 1
_SCIDAC_SUFFIXES = (".lime", ".scidac")
_OF_THE_OPERATOR = ("plaquette", "mass", "csw", "anisotropy", "cf", "boundary", "adjoint")


@dataclasses.dataclass(frozen=True)
class LoadedPropagator(Propagator):
    """A propagator from a file. `provenance` is all that the file says of what made it."""

    provenance: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _operator_facts(dirac: Wilson) -> dict[str, Any]:
    action, origin = dirac.action, dirac.gauge.origin
    return {
        "gauge_file": os.fsencode(origin.path).decode(errors="replace") if origin else "",
        "gauge_checksum": (origin and origin.checksum) or "",
        "plaquette": dirac.gauge.plaquette(),
        "open_boundary": dirac.gauge.open_boundary,
        "kappa": dirac.kappa,
        "mass": dirac.mass,
        "csw": (action.csw_space, action.csw_time),
        "anisotropy": (action.xi0, action.nu),
        "cf": action.cf,
        "boundary": np.array(action.boundary, complex),
        "adjoint": dirac.adjoint,
    }


def _facts(prop: Propagator) -> dict[str, Any]:
    lattice = prop.x.lattice
    return {
        "device": lattice.device.describe(),
        "grid": lattice.grid,
        **(prop.provenance if isinstance(prop, LoadedPropagator) else {}),
        **(_operator_facts(prop.operator) if prop.operator else {}),
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "dims": lattice.dims,
        "boundary": np.array(prop.boundary, complex),
        "source": prop.source,
        "source_description": prop.source_description,
        "sink_description": prop.sink_description,
        "tol": prop.tol,
        "history": "\n".join(prop.history),
        "solve_seconds": prop.seconds,
        "memory": prop.memory,
    }


def save_propagator(
    prop: Propagator,
    path: str | os.PathLike[str],
    format: str | None = None,
    bits: int = 64,
    overwrite: bool = False,
) -> None:
    """Write a propagator with its residuals and what made it. The file is whole or absent.

    `format` is "hdf5" or "scidac", which is Chroma's: by default HDF5, unless the path ends in
    .lime or .scidac. Only SciDAC also takes `bits=32`.
    """
    file, lattice = Path(path).expanduser(), check_propagator("the propagator", prop).x.lattice
    implied = "scidac" if file.suffix.lower() in _SCIDAC_SUFFIXES else "hdf5"
    format = one_of("format", implied if format is None else format, ("hdf5", "scidac"))
    bits = one_of(f"bits, for {format},", bits, (64, 32) if format == "scidac" else (64,))
    pion = meson(prop)
    if not np.isfinite(pion).all():
        raise InputError("the propagator holds NaN or infinity")
    columns, solve = (
        prop.x.local_array(),
        {"residuals": prop.residuals, "iterations": prop.iterations},
    )

    def local_slice(t: int) -> np.ndarray:
        return sink_then_source(columns[:, t]).astype(complex, copy=False)

    if format == "scidac":
        chroma.write_propagator(file, overwrite, _facts(prop) | solve, lattice, local_slice, bits)
    else:
        datasets, field = {"pion": pion, **solve}, ("propagator", local_slice)
        hdf5.write_result(file, overwrite, _facts(prop), datasets, lattice, field)


def load_propagator(
    path: str | os.PathLike[str],
    device: str | Device = "cpu",
    *,
    comm: Any = None,
    grid: Sequence[int] | None = None,
    dirac: Wilson | None = None,
    source: Sequence[int] | None = None,
    boundary: Sequence[complex] | None = None,
) -> LoadedPropagator:
    """Read and verify an HDF5 or SciDAC propagator, which then goes into any contraction.

    `device`, `comm` and `grid` are those of `Lattice`. In their place, `dirac` puts the propagator
    on that operator's lattice and becomes `prop.dirac`, unless the file names another operator.
    `source` and `boundary` are for a file that does not state its site (x, y, z, t) and phases.
    """
    file = Path(path).expanduser()
    if dirac is not None:
        check_operator(dirac)
    with (dirac.lattice.ranks if dirac else ranks_of(comm)).together(), about(file):
        stored = _stored(file)
        facts = dict(stored.facts)
        if source is None and "source" not in facts:
            raise FileError("the file does not say where its source is: give source=(x, y, z, t)")
    with about(file):
        if dirac:
            _check_same_operator(stored, dirac)
        lattice = dirac.lattice if dirac else Lattice(stored.dims, device, comm, grid)
        if boundary is None:
            boundary = dirac.action.boundary if dirac else _phases(facts)
        site = facts["source"] if source is None else source
        bare = Propagator.from_columns(_columns(stored, lattice), site, boundary)
        pion = meson(bare)
        if not np.isfinite(pion).all():
            raise FileError("the propagator holds NaN or infinity")
        if "pion" in facts:
            stated = np.roll(facts.pop("pion"), facts["source"][3] - bare.source[3])
            if not np.allclose(pion, stated, rtol=1e-9, atol=1e-300):
                raise FileError("the data are corrupt: they do not give the file's pion")
    solve = {
        "residuals": np.array(facts.pop("residuals", bare.residuals)),
        "iterations": np.array(facts.pop("iterations", bare.iterations)),
        "seconds": facts.get("solve_seconds", bare.seconds),
        "history": tuple(facts.get("history", "").splitlines()),
    }
    known = {
        name: facts[name] for name in vars(bare).keys() & facts.keys() - {"source", "boundary"}
    }
    fields: dict[str, Any] = vars(bare) | known | solve | {"operator": dirac}
    return LoadedPropagator(**fields, provenance=facts)


def _stored(file: Path) -> StoredField:
    start = first_bytes(file)
    if start.startswith(lime.MAGIC):
        stored = chroma.stored_propagator(file)
    elif start.startswith(hdf5.MAGIC):
        small = ("pion", "residuals", "iterations")
        stored = hdf5.stored_result(file, FORMAT, small, "propagator", chroma.SITE)
    else:
        raise FileError("the file is neither an HDF5 nor a SciDAC propagator")
    if (version := stored.facts.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise FileError(
            f"the file's layout has version {version}, but this pydslash reads {FORMAT_VERSION}"
        )
    return stored


def _phases(facts: Mapping[str, Any]) -> list[complex]:
    try:
        x, y, z, t = map(complex, facts.get("boundary", (1, 1, 1, -1)))
    except (TypeError, ValueError):
        raise FileError("the file's boundary is not four phases: give boundary=") from None
    return [x, y, z, t]


def _check_same_operator(stored: StoredField, dirac: Wilson) -> None:
    if stored.dims != dirac.lattice.dims:
        raise FileError(f"its extents are {spelled(stored.dims)}, but dirac is on {dirac.lattice}")
    given = _operator_facts(dirac)
    for name in _OF_THE_OPERATOR:
        stated = np.array(stored.facts.get(name, ())).astype(complex)
        if stated.size and not np.allclose(stated, given[name], rtol=0, atol=1e-12):
            raise FileError(f"its {name} is {stored.facts[name]}, but dirac's is {given[name]}")


def _columns(stored: StoredField, lattice: Lattice) -> Spinor:
    require_room(lattice, 12 * SPINOR_BYTES * lattice.local_volume, "the propagator")
    columns = np.empty((4, 3, *lattice.local_dims[::-1], 4, 3), complex)
    stored.read(lattice, np.moveaxis(columns, (0, 1), (-3, -1)))
    return Spinor.from_array(lattice, columns.reshape(12, *columns.shape[2:]), local=True)
