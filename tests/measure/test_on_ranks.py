import sys
from pathlib import Path

from tests.commands import mpirun, output


def test_measurements_on_four_ranks_equal_those_on_one(shim):
    output(*mpirun(4), sys.executable, Path(__file__).with_name("on_ranks.py"))
