"""Running the product in processes of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import need

ROOT = Path(__file__).parents[1]
DSLASH = (sys.executable, "-m", "pydslash")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,sm",
}


def mpirun(ranks):
    launcher = shutil.which(
        "mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    need(launcher, "mpirun")
    return launcher, "-n", str(ranks)


def run(*command, timeout=300, cwd=None, **variables):
    words, environment = list(map(str, command)), ENVIRONMENT | variables
    return subprocess.run(
        words, env=environment, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
