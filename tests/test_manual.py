"""The manual's code runs, on smaller lattices where it must, and its reference is true."""

import ast
import functools
import importlib.util
import inspect
import re
import subprocess

import pytest

import pydslash as ds
from tests import reference
from tests.commands import ROOT
from tests.gauge_files import ildg_records, lime
from tests.in_process import command_in
from tests.manager.cluster import Cluster

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNS, MANAGER = ROOT / "docs" / "runs.md", ROOT / "docs" / "manager.md"
SMALLER = {
    "(16, 16, 16, 32)": "(4, 4, 4, 4)",
    "= 16, 6.0, 40": "= 4, 6.0, 10",
    "Lattice((8, 8, 8, 8))": "Lattice((4, 4, 4, 4))",
    "8x8x8x16 --beta 5.7 --count 20": "4x4x4x16 --beta 5.7 --count 8",
    "[[0, 0, 0, 0], [4, 4, 4, 8]]": "[[2, 2, 2, 8]]",
    "0.160": "0.140",  # so small a box has no signal for lighter quarks
    "0.155": "0.135",
}
OTHER_LIBRARIES = ("gvar", "pyerrors")


def blocks(page, language):
    text = page.read_text()
    for large, small in SMALLER.items():
        text = text.replace(large, small)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_python(page):
    absent = [name for name in OTHER_LIBRARIES if not importlib.util.find_spec(name)]
    names = {}
    for block in blocks(page, "python"):
        if not any(f"import {name}" in block for name in absent):
            exec(block, names)


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a line in `tmp_path`."""

    def run(line):
        if line.startswith("dslash "):
            status, _, errors = dslash(line.removeprefix("dslash ").partition("#")[0])
            assert not status, errors
        else:
            subprocess.run(line, shell=True, check=True)

    dslash = command_in(tmp_path, monkeypatch, capsys)
    return run


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page not in (RUNS, MANAGER)],
    ids=lambda page: page.name,
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if '.save("cfg.ildg")' not in page.read_text():
        links = reference.random_links((4, 4, 4, 4))
        (tmp_path / "cfg.ildg").write_bytes(lime(ildg_records(links)))
    run_python(page)


def test_the_page_on_runs_works_from_its_commands_to_its_python(shell, tmp_path):
    (tmp_path / "run.toml").write_text(blocks(RUNS, "toml")[0])
    for line in blocks(RUNS, "sh")[0].splitlines():
        shell(line)
    run_python(RUNS)


def test_the_page_on_the_manager_works_from_its_commands_to_its_python(
    shell, tmp_path, monkeypatch
):
    with Cluster(tmp_path, heartbeat=3) as cluster:  # which is `dslash manager &`
        monkeypatch.setenv("PYDSLASH_MANAGER", str(cluster.place))
        for line in blocks(MANAGER, "sh")[0].splitlines():
            if line.startswith("dslash worker &"):
                cluster.start_worker("node")
                cluster.await_workers("node")
            elif not line.startswith(("pip ", "dslash manager &")):
                shell(line)
        run_python(MANAGER)


def as_listed(name, with_signature):
    """Without annotations and `self`, and with an ellipsis for a default that is a function."""
    thing = functools.reduce(getattr, name.split("."), ds)
    if not (with_signature or inspect.isroutine(thing)):
        return name
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    return name + re.sub(r"<.*?>(?=[,)])", "...", str(inspect.Signature(parameters)))


def test_the_reference_has_every_public_name_with_its_true_signature():
    cells = re.findall(r"^\| (`.*?) \| \S.* \|$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    listed = {entry.partition("(")[0]: entry for entry in re.findall(r"`(.*?)`", " ".join(cells))}
    stub = ast.parse((ROOT / "src/pydslash/__init__.pyi").read_text())
    public = [alias.name for statement in stub.body for alias in statement.names]
    assert listed == {
        name: as_listed(name, "(" in listed.get(name, "")) for name in [*public, *listed]
    }


def test_the_manuals_links_lead_somewhere():
    def exists(page, file, section):
        target = page.parent / file if file else page
        if not (section and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        return section in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]

    pattern = r"\]\(([^)#:]*)#?([^):]*)\)"
    links = [(page, *to) for page in PAGES for to in re.findall(pattern, page.read_text())]
    assert links and not [link for link in links if not exists(*link)]
