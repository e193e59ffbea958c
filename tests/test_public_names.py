import sys

import pytest

import pydslash as ds
from tests.commands import output


def test_every_public_name_exists_and_is_documented():
    assert {"Wilson", "DslashError", "nucleon", "heatbath", "run"} <= set(dir(ds))
    assert all(getattr(ds, name).__doc__ for name in ds.__all__)
    with pytest.raises(AttributeError, match="proton"):
        _ = ds.proton


def test_importing_the_package_does_not_wait_for_numpy():
    code = "import sys, pydslash; pydslash.DslashError; print('numpy' in sys.modules)"
    assert output(sys.executable, "-c", code).strip() == "False"
