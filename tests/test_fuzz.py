import json
import sys

import pytest

from tests.commands import output


@pytest.mark.parametrize(
    ("kind", "count"), [("gauge", 1000), ("scidac", 500), ("hdf5", 300), ("run", 1500)]
)
def test_a_damaged_file_gives_a_result_or_a_clear_error(kind, count):
    one_thread = {"PYDSLASH_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each adds to the memory
    counts = json.loads(output(sys.executable, "-m", "tests.fuzz", kind, 0, count, **one_thread))
    assert counts["read"] > count / 20 and counts["refused"] > count / 2
