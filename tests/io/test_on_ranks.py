import sys
from pathlib import Path

from tests.commands import mpirun, output


def test_files_and_open_boundaries_on_four_ranks(tmp_path):
    output(*mpirun(4), sys.executable, Path(__file__).with_name("on_ranks.py"), tmp_path)
