import re
import sys

import pytest

from tests import reference
from tests.commands import ROOT, output
from tests.gauge_files import ildg_records, lime

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "name", ["README.md", "docs/python.md", "docs/solvers.md", "docs/mpi.md", "docs/internals.md"]
)
def test_the_python_in_the_manual_runs(name, tmp_path):
    (tmp_path / "cfg.ildg").write_bytes(lime(ildg_records(reference.random_links((4, 4, 4, 4)))))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert blocks
    output(sys.executable, "-c", "\n".join(blocks), cwd=tmp_path)


def test_the_manuals_links_lead_somewhere():
    links = [
        (page, to) for page in PAGES for to in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links and not [to for page, to in links if not (page.parent / to).exists()]
