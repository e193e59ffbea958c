import sys
from pathlib import Path

from tests.commands import mpirun, output


def test_any_process_grid_gives_the_same_bits(tmp_path):
    script = Path(__file__).with_name("on_ranks.py")
    assert output(*mpirun(4), sys.executable, script, tmp_path) == "passed\n"
