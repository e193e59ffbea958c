"""Running `dslash` in the tests' own process, which spares the imports."""

import sys

import pytest

from pydslash.cli.main import main


def command_in(folder, monkeypatch, capsys):
    """A function that runs a command line there, and returns its status, output and errors."""
    monkeypatch.chdir(folder)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["dslash", *line.split(), *more])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
