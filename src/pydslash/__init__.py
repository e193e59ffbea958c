"""Lattice QCD quark propagators on CPUs and GPUs, in pure Python.

gauge = pydslash.load_gauge("cfg.ildg")
dirac = pydslash.Wilson(gauge, kappa=0.155)
pion = pydslash.meson(pydslash.propagator(dirac))
"""

import ast
import importlib
from pathlib import Path
from typing import Any

from pydslash.errors import check_platform
from pydslash.parallel.launcher import end_job_on_errors

# The stub lists the public names. Each is imported on first use, so that `dslash --help` need not
# wait for NumPy and LLVM.
_HOMES = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_name("__init__.pyi").read_bytes()).body
    for alias in statement.names
}
# `import *` and `help` must work without the extras.
__all__ = sorted(name for name, home in _HOMES.items() if not home.startswith("pydslash.manager"))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pydslash' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_HOMES[name]), name)
    except ImportError:
        check_platform()
        raise


def __dir__() -> list[str]:
    return __all__


end_job_on_errors()
