"""Run under mpirun by test_on_ranks.py, with a directory for its files."""

import contextlib
import dataclasses
import io
import mmap
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import pydslash as ds
from tests import gauge_files, reference

WORLD, FOLDER = MPI.COMM_WORLD, Path(sys.argv[1])
DIMS, GRIDS = (4, 4, 8, 12), [(2, 1, 1, 2), (1, 2, 2, 1)]
LINKS = reference.random_links(DIMS, spread=0.3)
LINKS[3, -1] = 0
FILES = {
    "nersc": gauge_files.nersc(LINKS),
    "ildg": gauge_files.lime(gauge_files.ildg_records(LINKS)),
    "milc": gauge_files.milc(LINKS),
    "checkpoint": gauge_files.milc(LINKS, sites=np.random.default_rng(1).permutation(1536)),
    "openqcd": gauge_files.openqcd(LINKS),
    "ddamg": gauge_files.ddalphaamg(LINKS),
}


def gauge_files_are_read_and_written(grid):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, grid=grid), LINKS)
    for suffix, contents in FILES.items():
        path, expected = (
            FOLDER / f"cfg.{suffix}",
            LINKS.astype("c8" if suffix in ("milc", "checkpoint") else "c16"),
        )
        if WORLD.rank == 0:
            path.write_bytes(contents)
        WORLD.barrier()
        assert np.array_equal(ds.load_gauge(path, grid=grid).to_array(), expected)
        if suffix not in ("ddamg", "checkpoint"):
            with pytest.raises(ds.FileError, match="exists"):
                gauge.save(path)
            gauge.save(path, overwrite=True)
            assert np.array_equal(ds.load_gauge(path, comm=MPI.COMM_SELF).to_array(), expected)
        WORLD.barrier()


def a_failure_on_one_rank_leaves_no_file(step):
    gauge, before = ds.Gauge.unit(ds.Lattice(DIMS, grid=GRIDS[0])), set(FOLDER.iterdir())
    WORLD.barrier()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ds.FileError, match="No space"):
        if WORLD.rank == 3:
            patch.setattr(step, full_disk)
        gauge.save(FOLDER / "lost")
    assert set(FOLDER.iterdir()) == before
    WORLD.barrier()


def a_directory_of_one_rank_is_refused():
    """As on disks that are local to their nodes."""
    (own := FOLDER / f"node{WORLD.rank}").mkdir()
    with contextlib.chdir(own), pytest.raises(ds.FileError, match="does not share this directory"):
        ds.Gauge.unit(ds.Lattice(DIMS)).save("cfg")
    assert not list(own.iterdir())
    with pytest.raises(ds.InputError, match="cannot be pickled"):
        pickle.dumps(ds.Lattice(DIMS))


def no_page_is_written_by_two_ranks(grid):
    """An NFS client would overwrite the other's part of it."""
    pages, plain_open = set(), Path.open

    class Watched(io.FileIO):
        def write(self, data):
            positions = range(self.tell(), self.tell() + len(data))
            pages.update(
                n // mmap.PAGESIZE for n in (*positions[:: mmap.PAGESIZE], *positions[-1:])
            )
            return super().write(data)

    def watched_open(path, mode):
        return Watched(path, mode) if path.suffix == ".part" else plain_open(path, mode)

    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, grid=grid), LINKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", watched_open)
        gauge.save(FOLDER / "pages", overwrite=True)
    size = (FOLDER / "pages").stat().st_size
    assert pages
    assert sorted(WORLD.allreduce(list(pages))) == list(range(-(-size // mmap.PAGESIZE)))
    WORLD.barrier()


def full_disk(*_):
    raise OSError(28, "")


def open_boundaries_lie_on_the_outer_ranks():
    gauge = ds.Gauge.from_array(ds.Lattice((4, 2, 2, 8), grid=(1, 1, 1, 4)), LINKS[:, 4:, :2, :2])
    dirac, psi = ds.Wilson(gauge, mass=0.1, cf=1.5), reference.random_spinors((4, 2, 2, 8), 1)
    found = (dirac @ ds.Spinor.from_array(gauge.lattice, psi)).to_array()
    psi[:, [0, -1]] = 0
    expected = reference.wilson(gauge.to_array(), psi, 0.1)
    expected[:, [1, -2]] += 0.5 * psi[:, [1, -2]]
    expected[:, [0, -1]] = 0
    assert reference.error(found, expected) < 1e-14


def propagators_are_written_and_read():
    dims, grid = (4, 2, 2, 4), (2, 1, 1, 2)
    columns = ds.Spinor.from_array(ds.Lattice(dims, grid=grid), reference.random_spinors(dims, 12))
    prop = ds.Propagator.from_columns(columns, (3, 0, 1, 2))
    prop = dataclasses.replace(prop, seconds=10.0**WORLD.rank)  # a header of another length
    for path in (FOLDER / "prop.h5", FOLDER / "prop.lime"):
        ds.save_propagator(prop, path)
        for options in ({"grid": grid}, {"comm": MPI.COMM_SELF}):
            assert np.array_equal(ds.load_propagator(path, **options).to_array(), prop.to_array())


for grid in GRIDS:
    gauge_files_are_read_and_written(grid)
    no_page_is_written_by_two_ranks(grid)
for step in ("pydslash.io.records._write_pages", "os.fsync"):
    a_failure_on_one_rank_leaves_no_file(step)
a_directory_of_one_rank_is_refused()
open_boundaries_lie_on_the_outer_ranks()
propagators_are_written_and_read()
