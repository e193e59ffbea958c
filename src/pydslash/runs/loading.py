"""Reading a folder of results: each configuration once, of one ensemble, in its chain's order."""

import os
from pathlib import Path

import numpy as np

from pydslash.errors import FileError, InputError, as_path, whole_number
from pydslash.runs.chains import chains
from pydslash.runs.contents import Measured
from pydslash.runs.gauges import MisfitError, check_ensemble
from pydslash.runs.listing import examine
from pydslash.runs.parameters import Physics
from pydslash.runs.records import read_arrays
from pydslash.runs.results import Results
from pydslash.runs.runfile import RunFile, chain_order, read_run_file
from pydslash.runs.store import Store
from pydslash.runs.tasks import blocks, file_name

Arrays = dict[str, dict[str, np.ndarray]]
_SAME_NUMBERS = 1e-4


def load_results(path: str | os.PathLike[str], skip: int = 0) -> Results:
    """Read a run's results from their folder, or from where its run file puts them.

    The first `skip` configurations of each replica, which may not be thermalised, are left out.
    With a run file, so are those whose gauge files are still there, but which it no longer lists;
    and results that were not made from the links that it lists are refused.
    """
    folder, run, skip = as_path(path), None, whole_number("skip", skip)
    if folder.is_file():
        if folder.suffix == ".h5":
            raise FileError(f"{folder}: give the folder of results, not one of its files")
        run = read_run_file(folder)
        folder = run.output
    store = Store(folder, run.physics if run else None)
    contents = store.contents
    if not (physics := contents.parameters):
        cause = "there are no results of `dslash run` here" if folder.exists() else "no such folder"
        raise FileError(f"{folder}: {cause}")
    measured, waiting = _as_listed(run, store) if run else _as_recorded(store)
    keys = {entry.name: key for key, entry in measured.items()}
    failures = {entry.name: entry.failure for entry in contents.listed.values()}
    left_out = {name: failures.get(name) or "not measured yet" for name in waiting}

    rows: dict[str, Arrays] = {}
    for name in sorted(keys, key=chain_order):
        if (row := _read(store, physics, keys[name])) is None:
            left_out[name] = failures.get(name) or "some tasks are not done"
        else:
            rows[name] = row
    incomplete = tuple(sorted(keys.keys() - rows.keys(), key=chain_order))
    copies = _copies({name: measured[keys[name]] for name in rows}, rows)
    left_out |= {name: f"a copy of {first}" for name, first in copies.items()}
    if not rows:
        raise FileError(f"{folder}: no configuration is finished yet; `dslash run` continues")
    kept = {
        replica: rest
        for replica, chain in chains(keys.keys() - copies.keys()).items()
        if (rest := {name: chain[name] for name in list(chain)[skip:] if name in rows})
    }
    if not (names := [name for chain in kept.values() for name in chain]):
        raise InputError(f"skipping {skip} of {len(keys)} configurations leaves none")

    gauges = [measured[keys[name]].gauge for name in names]
    spread = run.ensemble.plaquette_spread if run else contents.plaquette_spread
    try:
        check_ensemble(dict(zip(names, gauges, strict=True)), gauges, spread)
    except MisfitError as error:
        raise FileError(f"{folder} mixes ensembles: {error}") from None
    arrays = {
        source: {
            dataset: np.array([rows[name][source][dataset] for name in names])
            for dataset in datasets
            if all(dataset in rows[name][source] for name in names)
        }
        for source, datasets in rows[names[0]].items()
    }
    is_open = gauges[0].open_boundary
    return Results(
        physics,
        gauges[0].dims,
        not physics.bounded(is_open),
        tuple(names),
        incomplete,
        arrays,
        is_open,
        list(kept),
        [list(chain.values()) for chain in kept.values()],
        left_out,
    )


def _as_recorded(store: Store) -> tuple[dict[str, Measured], list[str]]:
    """The configurations that count, by key, and the names of those without any result."""
    measured, listed = store.contents.measured, store.contents.listed
    return measured, [entry.name for key, entry in listed.items() if key not in measured]


def _as_listed(run: RunFile, store: Store) -> tuple[dict[str, Measured], list[str]]:
    listing = store.listing(run, run.configurations(may_be_gone=True))
    measured, struck_off = dict(store.contents.measured), listing.struck_off()
    for name, key in listing.keys.items():
        measured[key] = measured[key]._replace(name=name)
    waiting = [name for name in listing.files if name not in listing.keys]
    if waiting and not listing.keys:  # the run file may have been pointed at another ensemble
        others = [entry.gauge for entry in measured.values()]
        for facts in examine(run, {listing.files[waiting[0]]: None}).values():
            check_ensemble({waiting[0]: facts}, others, run.ensemble.plaquette_spread)
    store.remember(listing)
    return {key: entry for key, entry in measured.items() if key not in struck_off}, waiting


def _read(store: Store, physics: Physics, key: str) -> Arrays | None:
    """None unless all of a configuration's tasks are done."""
    paths: dict[str, list[Path]] = {}
    for source, first, _ in blocks(physics):
        if not (path := store.files.get(file_name(key, source, first))):
            return None
        paths.setdefault(source, []).append(path)
    return {
        source: {
            dataset: np.concatenate([block[dataset] for block in row])
            for dataset in row[0]
            if all(dataset in block for block in row)
        }
        for source, files in paths.items()
        for row in [list(map(read_arrays, files))]
    }


def _copies(measured: dict[str, Measured], rows: dict[str, Arrays]) -> dict[str, str]:
    """Each second appearance of a configuration, and its first. Layout 1 let such results in."""

    def same(one: Measured, other: Measured) -> bool:
        if one.gauge.same(other.gauge, (one.name, other.name)):
            return True
        hadrons = [
            (values, rows[other.name][source][dataset])
            for source, datasets in rows[one.name].items()
            for dataset, values in datasets.items()
            if dataset in ("mesons", "nucleon")
        ]
        return bool(hadrons) and all(
            np.linalg.norm(a - b) <= _SAME_NUMBERS * np.linalg.norm(a) for a, b in hadrons
        )

    copies: dict[str, str] = {}
    entries = list(measured.values())
    plaquettes = np.array([entry.gauge.plaquette for entry in entries])
    for place, entry in enumerate(entries):
        near = np.flatnonzero(abs(plaquettes[:place] - plaquettes[place]) < entry.gauge.rounding)
        if first := next((entries[n] for n in near if same(entry, entries[n])), None):
            copies[entry.name] = first.name
    return copies
