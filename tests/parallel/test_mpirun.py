import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pydslash as ds
from pydslash.parallel.grid import choose_grid
from tests import reference
from tests.commands import DSLASH, ENVIRONMENT, mpirun, output, run
from tests.gauge_files import ildg_records, lime, nersc

LINKS = reference.random_links((12, 4, 2, 24))
WAITING = """
import sys, pydslash as ds
lattice = ds.Lattice((4, 4, 4, 12))
if lattice.rank in {ranks}:
    {statement}
psi = ds.Spinor.noise(lattice)
print("running", flush=True)
while True:
    psi.norm2()
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cfg.nersc").write_bytes(nersc(LINKS, "<c8", rows=2))
    (tmp_path / "cfg.ildg").write_bytes(lime(ildg_records(LINKS)))
    return tmp_path


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (2, "operators wide_vectors correlators local_arrays"),
        (2, "different_arguments communicators_are_freed"),
        (3, "operators correlators"),
        (4, "operators correlators local_arrays sub_communicators"),
    ],
)
def test_many_ranks_equal_one(ranks, checks, folder):
    script = Path(__file__).with_name("on_ranks.py")
    assert (
        output(*mpirun(ranks), sys.executable, script, folder, *checks.split())
        == f"passed on {ranks} ranks\n"
    )


def test_gpu_halos_go_through_pinned_memory(shim, tmp_path):
    script = Path(__file__).with_name("on_ranks.py")
    assert "passed" in output(
        *mpirun(3), sys.executable, script, tmp_path, "gpu_code", PYDSLASH_CUDA_AWARE_MPI="0"
    )


def test_the_command_prints_one_document_on_any_number_of_ranks(folder):
    command = (*DSLASH, "propagator", folder / "cfg.ildg", "--kappa", 0.2, "--json")
    one, four = (
        json.loads(output(*command)),
        json.loads(output(*mpirun(4), *command, "--grid", "2x1x1x2")),
    )
    assert four["grid"] == [2, 1, 1, 2]
    assert four["pion"] == pytest.approx(one["pion"], rel=1e-7, abs=0)


def test_the_grid_has_the_least_surface():
    assert choose_grid((24, 24, 24, 48), 2) == (1, 1, 1, 2)
    assert choose_grid((32, 4, 4, 8), 4) == (4, 1, 1, 1)
    with pytest.raises(ds.InputError, match=r"these counts can: 1, 2, 4, 8, 16$"):
        choose_grid((4, 4, 4, 4), 3)
    with pytest.raises(ds.InputError, match="even extents"):
        choose_grid((4, 4, 4, 6), 2, (1, 1, 1, 2))


@pytest.mark.parametrize(
    ("ranks", "arguments", "message"),
    [
        (2, ("damaged", "--kappa", 0.1), "data are corrupt"),
        (5, ("cfg.ildg", "--kappa", 0.1), "these counts can"),
        (2, ("cfg.ildg", "--kappa", "high"), "Invalid value"),
    ],
)
def test_a_mistake_gives_one_message_and_no_output(folder, ranks, arguments, message):
    (folder / "damaged").write_bytes(nersc(LINKS)[:-1] + b"?")  # only the last rank reads that byte
    result = run(
        *mpirun(ranks), *DSLASH, "propagator", *arguments, "--out", "out.h5", cwd=folder, timeout=60
    )
    assert result.returncode and not result.stdout
    assert result.stderr.count(message) == 1 and "Traceback" not in result.stderr
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("ranks", "statement", "message"),
    [
        ((2,), "1 / 0", "ZeroDivisionError"),
        ((0, 1, 2), "1 / 0", "ZeroDivisionError"),
        ((0, 2), "sys.exit()", "collective call was made on some ranks only"),
        ((1,), "exit('bad' + ' input')", "bad input"),
        ((1,), "sys.exit('bad' + ' input')", "bad input"),
        ((1,), "raise SystemExit('bad' + ' input')", "bad input"),
    ],
)
def test_an_error_in_the_users_script_ends_the_job(ranks, statement, message):
    result = run(
        *mpirun(3),
        sys.executable,
        "-c",
        WAITING.format(ranks=ranks, statement=statement),
        timeout=60,
    )
    assert result.returncode and result.stderr.count(message) == 1


def test_a_rank_may_finish_long_before_another():
    script = """
import sys, time, pydslash as ds
lattice = ds.Lattice((4, 4, 4, 4))
try:
    sys.exit(3)
except SystemExit:
    total = ds.Spinor.noise(lattice).norm2()
if lattice.rank == 0:
    time.sleep(3)
    print(total)
"""
    assert output(*mpirun(2), sys.executable, "-c", script) == "3072.0\n"


def test_ctrl_c_ends_the_job():
    command = [*mpirun(2), sys.executable, "-c", WAITING.format(ranks=(), statement="pass")]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline().startswith(b"running")
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=30)  # the pipe closes only when every rank has gone
    assert job.returncode


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PMI_SIZE": "4", "PMI_RANK": "0"}, "launcher does not belong"),
        ({"PALS_RANKID": "1", "PALS_LOCAL_SIZE": "1"}, "launcher does not belong"),
        ({"PMIX_RANK": "1", "MPI4PY_LIBMPI": "absent"}, "no MPI library"),
        (
            {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "MPI4PY_LIBMPI": "absent"},
            "no MPI library",
        ),
    ],
)
def test_a_foreign_launcher_is_refused_unless_opted_out(folder, variables, message):
    mpirun(1)
    command = (*DSLASH, "info", folder / "cfg.ildg")
    result = run(*command, **variables)
    assert result.returncode and message in result.stderr and not result.stdout
    assert "plaquette" in output(*command, **variables, PYDSLASH_MPI="0")


@pytest.mark.parametrize(
    "launcher",
    [
        "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0",  # PMIx alone, inside an interactive job
        "PALS_RANKID=$PMIX_RANK PALS_LOCAL_SIZE=1",
    ],
)
def test_ranks_find_each_other_when_the_launcher_gives_no_size(launcher):
    hidden = "-u OMPI_COMM_WORLD_SIZE -u OMPI_COMM_WORLD_RANK"
    script = "import pydslash as ds; assert ds.Lattice((4, 4, 4, 4)).local_volume == 128"
    output(*mpirun(2), "sh", "-c", f'env {hidden} {launcher} "$0" -c "$1"', sys.executable, script)


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": "0"},
        {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"},
    ],
)
def test_a_batch_job_of_one_process_loads_no_mpi(variables):
    script = "import sys, pydslash as ds; ds.Lattice((2, 2, 2, 2)); print('mpi4py' in sys.modules)"
    assert output(sys.executable, "-c", script, **variables) == "False\n"


def test_one_process_needs_no_mpi_library(folder):
    assert "plaquette" in output(*DSLASH, "info", folder / "cfg.ildg", MPI4PY_LIBMPI="absent")
