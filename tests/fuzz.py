"""Seeded damage to every kind of file that is read. Each must give a result or a DslashError.

`python -m tests.fuzz KIND FIRST STOP` tries those seeds, and prints how many were read and refused.
Any other error, or too much processor time or memory, ends the process. Standard error names each
seed before it is tried.
"""

import collections
import contextlib
import json
import random
import re
import resource
import signal
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path

import h5py
import numpy as np

import pydslash as ds
from pydslash.runs.parameters import Physics
from pydslash.runs.runfile import read_run_file
from pydslash.runs.store import Store
from tests import gauge_files, reference
from tests.runs.test_runfile import FULL, TYPED

MOST_SECONDS, MOST_BYTES, LONGEST_MESSAGE = 20, 2**30, 4000
DIMS = (2, 2, 2, 4)
WORDS = [
    *b"0 -1 3 2147483648 99999999999999999999 1e999 1e-999999999999999999999 -0.0 0x 1_0".split(),
    *b"nan sNaN inf null true F 64 IEEE64 \xb2 \xff \0 < > = \" ' [ ] { } , . \\".split(),
    *(b"", b"\n", b"\r\n", b"9" * 5000, b"[" * 5000, b"a." * 5000),
]
VALUES = [
    *(0, -1, 7, 2**63, 10**400, 0.5, 1e308, np.nan, True, None, "", "text", "~nobody/x", "a\0b"),
    *("9" * 5000, "*/" * 3000, [], [[]], [1], [1, 2, 3, 4], [0.5] * 4, ["1"] * 4, [[1], [1, 2]]),
    *([2**70] * 4, [0] * 12, ["a"] * 12, list(range(3000)), {}, {"kind": 1}, [{}]),
]


def damaged(rng, contents):
    """Changed in a few places, mostly near the ends, where the headers are."""
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        size = len(contents) or 1
        at = rng.choice((rng.randrange(size), rng.randrange(100), rng.randrange(-300, 1500))) % size
        before, after = contents[:at], contents[at:]
        word, noise = rng.choice(WORDS), rng.randbytes(rng.choice((1, 1, 4, 8)))
        fill = rng.choice((b"\0", b"\x7f", b"\xff")) * rng.choice((1, 4, 8, 64))
        contents = before + rng.choice(
            (
                noise + after[len(noise) :],
                fill + after[len(fill) :],
                bytes(byte ^ 1 << rng.randrange(8) for byte in after[:1]) + after[1:],
                re.sub(rb"[\w.+-]+", lambda _, word=word: word, after, count=1),
                rng.choice((b"", word + after, after[rng.randrange(200) :], after + after)),
            )
        )
    return contents


def damaged_lime(rng, contents):
    """One record is changed, dropped or renamed, in a container that stays valid."""
    records = {name: data for name, (_, data) in gauge_files.lime_records(contents).items()}
    name = rng.choice(list(records))
    payload = records.pop(name)
    others = rng.choice(list(records))
    change = rng.choice(({}, {others: payload}, *[{name: damaged(rng, payload)}] * 4))
    return gauge_files.lime(records | change)


def changed(rng, value):
    """Nested tables and lists, with one entry replaced or dropped."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = changed(rng, value[key])
    return copy


def gauge_cases(path):
    links = reference.random_links(DIMS, spread=0.3)
    ds.Gauge.from_array(ds.Lattice(DIMS), links).save(path, "ildg")
    unchecked = gauge_files.ildg_records(links, ">c8")
    del unchecked["scidac-checksum"]
    unchecked["xlf-info"] = f"plaquette = {reference.plaquette(links):.6f}".encode()
    containers = [path.read_bytes(), gauge_files.lime(unchecked)]
    samples = [
        *containers,
        gauge_files.nersc(links),
        gauge_files.nersc(links, "<c8", 2, FLOATING_POINT=None, CHECKSUM=None),
        *(gauge_files.milc(links, order) for order in "<>"),
        gauge_files.openqcd(links),
        gauge_files.ddalphaamg(links),
    ]

    def case(rng):
        whole = rng.random() < 0.75
        sample = rng.choice(samples if whole else containers)
        path.write_bytes((damaged if whole else damaged_lime)(rng, sample))
        found = ds.load_gauge(path, dims=rng.choice((None, None, DIMS)))
        # Without a checksum, damage can pass that leaves the links near SU(3).
        tolerance = {64: 0, 32: 1e-7}[found.origin.bits] if found.origin.checksum else 1e-3
        assert np.allclose(found.to_array(), links, rtol=0, atol=tolerance)

    return case


def _saved(path, format):
    lattice = ds.Lattice(DIMS)
    dirac = ds.Wilson(ds.Gauge.random(lattice), mass=0.5)
    ds.save_propagator(ds.propagator(dirac), path, format)

    def use(rng):
        """What loads must also go into a contraction and into another file."""
        prop = ds.load_propagator(path, dirac=rng.choice((None, dirac)))
        assert np.isfinite(ds.meson(prop)).all()
        again = path.with_suffix(rng.choice((".h5", ".lime")))
        ds.save_propagator(prop, again, overwrite=True)

    return path.read_bytes(), use


def scidac_cases(path):
    sample, use = _saved(path, "scidac")
    records = {name: data for name, (_, data) in gauge_files.lime_records(sample).items()}
    facts = json.loads(re.search(rb"<pydslash>(.*)</pydslash>", records["scidac-file-xml"])[1])
    chromas = gauge_files.lime(records | {"scidac-file-xml": b"<propagator/>"})

    def case(rng):
        if rng.random() < 0.4:
            given = changed(rng, facts | rng.choice(({}, {"pion": [1.0] * 4})))
            xml = f"<pydslash>{json.dumps(given)}</pydslash>".encode()
            path.write_bytes(gauge_files.lime(records | {"scidac-file-xml": xml}))
        else:
            damage = rng.choice((damaged, damaged_lime, damaged_lime))
            path.write_bytes(damage(rng, rng.choice((sample, chromas))))
        use(rng)

    return case


def hdf5_cases(path):
    sample, use = _saved(path, "hdf5")

    def edit(rng, file):
        place = rng.choice((file.attrs, file.attrs, file))
        name = rng.choice(sorted(place))
        del place[name]
        if place is file and rng.random() < 0.5:
            huge = (2**33,), (2**20, 2, 2, 2, 4, 4, 3, 3), (*DIMS[::-1], 4, 4, 3, 3), (12,), None
            file.create_dataset(name, rng.choice(huge), rng.choice(("f8", "c16", "S9", "S999999")))
        else:
            with contextlib.suppress(TypeError, ValueError):  # HDF5 cannot hold every value
                place[name] = rng.choice(VALUES)

    def case(rng):
        if rng.random() < 0.5:
            path.write_bytes(sample)
            with h5py.File(path, "r+") as file:
                edit(rng, file)
        else:
            start = rng.randrange(0, 12_000)
            path.write_bytes(sample[:start] + damaged(rng, sample[start:]))
        use(rng)

    return case


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return {"null": "2027-01-01", "NaN": "nan"}.get(text := json.dumps(value), text)


def run_file_cases(path):
    path.with_name("cfg.1").touch()
    more = {
        "version": 1,
        "output": "results",
        "solver": {"tol": 1e-8, "method": "cg", "precision": "half", "max_iterations": 9},
        "compute": {"device": "cpu", "memory": "1 GB", "grid": [1, 1, 1, 1]},
    }
    tables = tomllib.loads(FULL) | more

    def case(rng):
        if rng.random() < 0.5:
            path.write_bytes(damaged(rng, rng.choice((FULL, TYPED)).encode()))
        else:
            key = rng.choice([*tables, *["action", "source"] * 4])
            given = tables | {key: changed(rng, tables[key])}
            path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in given.items()))
        run = read_run_file(path)
        assert Store(run.output, run.physics).plan(run)[0]
        assert Physics.model_validate_json(run.physics.model_dump_json()) == run.physics

    return case


KINDS = {"gauge": gauge_cases, "scidac": scidac_cases, "hdf5": hdf5_cases, "run": run_file_cases}


def outcome(case, seed):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        case(random.Random(seed))
    except ds.DslashError as error:
        assert len(str(error)) < LONGEST_MESSAGE
        return "refused"
    return "read"


def main(kind, first, stop):
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        case = KINDS[kind](Path(folder) / "input")
        for seed in range(int(first), int(stop)):
            print("seed", seed, file=sys.stderr, flush=True)
            counts[outcome(case, seed)] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
