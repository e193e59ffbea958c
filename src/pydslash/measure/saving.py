"""Propagator files, as HDF5 or as Chroma's SciDAC. docs/files.md gives their layouts.

An entry may be added within a version. Removing one, or changing its meaning, needs a new version.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError, InputError, as_path, four_integers, one_of
from pydslash.io import chroma, hdf5, lime
from pydslash.io.output import about
from pydslash.io.reader import first_bytes
from pydslash.io.stored import StoredField
from pydslash.kernels.device import Device
from pydslash.layout.identity import Identity
from pydslash.layout.lattice import Lattice
from pydslash.layout.marks import Marks, Noise, Sharing
from pydslash.layout.memory import require_room
from pydslash.layout.spinor import Spinor
from pydslash.layout.time_slices import TimeSlices
from pydslash.measure.meson import meson
from pydslash.measure.propagator import Propagator, check_propagator
from pydslash.mrhs.batches import SPINOR_BYTES
from pydslash.parallel.grid import spelled
from pydslash.parallel.ranks import ranks_of
from pydslash.wilson.operator import Wilson, check_operator

FORMAT, FORMAT_VERSION = "pydslash propagator", 1
_SCIDAC_SUFFIXES = (".lime", ".scidac")
_OF_THE_OPERATOR = ("plaquette", "mass", "csw", "anisotropy", "cf", "boundary", "adjoint")
_SINGLE = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class LoadedPropagator(Propagator):
    """A propagator from a file. `provenance` is all that the file says of what made it."""

    provenance: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _operator_facts(dirac: Wilson) -> dict[str, Any]:
    action, origin = dirac.action, dirac.gauge.origin
    return {
        "gauge_file": os.fsencode(origin.path).decode(errors="replace") if origin else "",
        "gauge_checksum": (origin and origin.checksum) or "",
        "gauge_verified": dirac.gauge.verified,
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


def _facts_of_marks(marks: Marks) -> dict[str, Any]:
    facts: dict[str, Any] = {"gauge_identity": marks.identity.numbers} if marks.identity else {}
    if marks.noise and marks.boundary:
        name, sharing, at_rest = marks.noise
        facts |= {"noise": name, "noise_sharing": int(sharing), "noise_at_rest": at_rest}
    return facts


def _marks_of_facts(facts: Mapping[str, Any], boundary: tuple[complex, ...]) -> Marks:
    numbers, noise = facts.get("gauge_identity"), None
    if "noise" in facts:
        sharing = Sharing(facts.get("noise_sharing", 0))
        noise = Noise(facts["noise"], sharing, facts.get("noise_at_rest", True))
    identity = Identity.from_numbers(numbers) if numbers else None
    return Marks(identity, boundary=boundary, noise=noise)


def _facts(prop: Propagator) -> dict[str, Any]:
    lattice = prop.x.lattice
    return {
        "device": lattice.device.describe(),
        "grid": lattice.grid,
        **(prop.provenance if isinstance(prop, LoadedPropagator) else {}),
        **(_operator_facts(prop.operator) if prop.operator else {}),
        **_facts_of_marks(prop.x.marks),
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
    file, lattice = as_path(path), check_propagator("the propagator", prop).x.lattice
    implied = "scidac" if file.suffix.lower() in _SCIDAC_SUFFIXES else "hdf5"
    format = one_of("format", implied if format is None else format, ("hdf5", "scidac"))
    bits = one_of(f"bits, for {format},", bits, (64, 32) if format == "scidac" else (64,))
    lattice.ranks.agree(format=format, bits=bits)
    pion = meson(prop)
    if not np.isfinite(pion).all():
        raise InputError("the propagator holds NaN or infinity")
    norms, entries = np.sqrt(pion[pion > 0]), 144 * lattice.volume / len(pion)
    if bits == 32 and ((norms / entries**0.5 < _SINGLE.tiny) | (norms > _SINGLE.max)).any():
        raise InputError("on some time slices the propagator is past the range of 32 bits: use 64")
    solve = {"residuals": prop.residuals, "iterations": prop.iterations}
    local_slice = TimeSlices(prop.x.field).get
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
    dims: Sequence[int] | None = None,
) -> LoadedPropagator:
    """Read and verify an HDF5 or SciDAC propagator, which then goes into any contraction.

    `device`, `comm` and `grid` are those of `Lattice`. In their place, `dirac` puts the propagator
    on that operator's lattice and becomes `prop.dirac`, unless the file names another operator.
    `source`, `boundary` and `dims` are for a file that does not state its site (x, y, z, t), its
    phases and its extents.
    """
    file = as_path(path)
    if dirac is not None:
        check_operator(dirac)
    with (dirac.lattice.ranks if dirac else ranks_of(comm)).together(), about(file):
        given = None if dims is None else four_integers("dims", dims)
        stored = _stored(file, given or (dirac.lattice.dims if dirac else None))
        if given not in (None, stored.dims):
            raise FileError(
                f"the file's extents are {spelled(stored.dims)}, not {spelled(given or ())}"
            )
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
        marks = _marks_of_facts(facts, bare.boundary)
        bare.x.marks = marks.on(dirac.gauge.identity, "the file", "dirac") if dirac else marks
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


def _stored(file: Path, dims: Sequence[int] | None) -> StoredField:
    start = first_bytes(file)
    if start.startswith(lime.MAGIC):
        stored = chroma.stored_propagator(file, dims)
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
        x, y, z, t = map(complex, facts.get("boundary", ()))
    except (TypeError, ValueError):
        raise FileError("the file does not state four boundary phases: give boundary=") from None
    return [x, y, z, t]


def _check_same_operator(stored: StoredField, dirac: Wilson) -> None:
    if stored.dims != dirac.lattice.dims:
        raise FileError(f"its extents are {spelled(stored.dims)}, but dirac is on {dirac.lattice}")
    if "foreign_action" in stored.facts:
        raise FileError(f"its action is {stored.facts['foreign_action']}, which dirac's is not")
    numbers, identity = stored.facts.get("gauge_identity"), dirac.gauge.identity
    if numbers and identity and not identity.same_gauge(Identity.from_numbers(numbers)):
        same = identity.same_configuration(Identity.from_numbers(numbers))
        where = "in another gauge" if same else "on another configuration"
        raise FileError(f"it was solved {where} than dirac's")
    # Chroma's numbers are as they were typed, or printed from single precision.
    given, rounding = _operator_facts(dirac), 1e-12 if "plaquette" in stored.facts else 5e-6
    for name in _OF_THE_OPERATOR:
        stated = np.array(stored.facts.get(name, ())).astype(complex)
        if stated.size and not np.allclose(stated, given[name], rtol=0, atol=rounding):
            raise FileError(f"its {name} is {stored.facts[name]}, but dirac's is {given[name]}")


def _columns(stored: StoredField, lattice: Lattice) -> Spinor:
    require_room(lattice, 12 * SPINOR_BYTES * lattice.local_volume, "the propagator")
    columns = Spinor.zeros(lattice, 12)
    stored.read(lattice, TimeSlices(columns.field).put)
    return columns
