import pytest

from tests.in_process import command_in


@pytest.fixture
def dslash(tmp_path, monkeypatch, capsys):
    return command_in(tmp_path, monkeypatch, capsys)
