import os
import signal

import pytest

import pydslash as ds
from pydslash.io.output import whole_file


@pytest.mark.parametrize("ending", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGTERM)])
def test_an_unfinished_file_leaves_the_old_one_and_no_draft(tmp_path, ending):
    path = tmp_path / "result"
    path.write_text("old")
    with pytest.raises((ZeroDivisionError, KeyboardInterrupt)), whole_file(path, True) as draft:
        draft.write_text("half")
        ending()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "result"
    with pytest.raises(ds.FileError, match="meantime"), whole_file(path, False) as draft:
        draft.write_text("mine")
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]
