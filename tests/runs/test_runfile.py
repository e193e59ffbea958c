import pytest

import pydslash as ds
from pydslash.runs.runfile import read_run_file
from pydslash.runs.tasks import Task, tasks_on

LEAST = '[gauge]\nfiles = "cfg.*"\n[action]\nkappa = 0.12\n'
FULL = """
[gauge]
files = ["cfg.*"]
dims = [4, 4, 4, 8]
[action]
kappa = [0.12]
csw = {space = 1.0, time = 1.0}
anisotropy = {xi0 = 2, nu = 1.5}
boundary = [1, "0.6+0.8i", 0, -1]
links = {kind = "stout", rho = 0.1, steps = 2}
[[source]]
kind = "wall"
times = [1]
fix_gauge = "landau"
[[source]]
kind = "point"
positions = [[0, 1, 2, 3]]
[[source]]
kind = "noise"
count = 30
block = 12
dilution = ["colour", "spin"]
[measure]
mesons = ["pion", 7]
momenta = [[0, 0, 0], [-1, 0, 0]]
"""
TYPED = """
[gauge]
files = 'cfg.*'
dims = "4x4X4 x 8"
[action]
kappa = "0.12"
csw = 1
anisotropy = [2, 1.5]
boundary = "(1, 0.6+0.8j, 0, \u22121)"
links = {kind = "Stout", rho = 0.1, steps = 2}
[[source]]
kind = "WALL"
times = 1
fix_gauge = " Landau"
[[source]]
positions = [0, 1, 2, 3]
[[source]]
kind = "Noise"
count = 30
block = 12
group = "Z4"
dilution = ["Spin", "Color"]
[measure]
mesons = ["Pion", "7"]
momenta = ["0 0 0", "-1,0,0"]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "run.toml").write_text(text, encoding)
        return read_run_file(tmp_path / "run.toml")

    return read


def test_a_run_file_means_the_same_however_it_is_typed_and_saved(read):
    run = read(FULL)
    assert run.physics.action.boundary == (1, 0.6 + 0.8j, 0, -1)
    assert run.physics.measure.meson_gammas == [7, 15]
    assert read(TYPED.replace("\n", "\r\n"), "utf-8-sig") == run
    assert read(TYPED.replace("\n", "\r")) == run
    with pytest.raises(ds.FileError, match="saved as UTF-8"):
        read(FULL, "utf-16")


def test_tasks_cover_every_source_once_and_are_plain_data(read, tmp_path):
    tasks = tasks_on(read(FULL), "cfg.1", tmp_path / "cfg.1")
    assert [(task.source, task.first, task.count) for task in tasks] == [
        ("wall", 0, 1), ("point", 0, 1), ("noise", 0, 12), ("noise", 12, 12), ("noise", 24, 6),
    ]  # fmt: skip
    assert [Task.model_validate_json(task.model_dump_json()) for task in tasks] == tasks


def test_files_are_found_beside_the_run_file_in_the_order_of_the_chain(tmp_path):
    folder = tmp_path / "données [β 6]"
    (folder / "cfg.folder").mkdir(parents=True)
    for name in ("cfg.100", "cfg.20", "odd [1]"):
        (folder / name).touch()
    (folder / "a.toml").write_text(LEAST.replace('"cfg.*"', '["cfg.*", "./cfg.20", "odd [1]"]'))
    run = read_run_file(folder / "a.toml")
    assert run.configurations() == {
        name: folder / name for name in ("cfg.20", "cfg.100", "odd [1]")
    }
    assert run.output == folder / "a.results"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "cws = 1", "action: unknown key 'cws'; did you mean 'csw'"),
        (LEAST + "[Solver]", "unknown key 'Solver'; did you mean 'solver'"),
        (LEAST + "tol = 1e-8", r"action: unknown key 'tol'; move it to \[solver\]"),
        (LEAST + "[[source]]\n[[source]]\nposition = 1", r"source\[2\]: .* mean 'positions'"),
        (LEAST + "[[source]]\n[[source]]", "two sources are called 'point'"),
        (LEAST + "[source]\nkind = 'wal'", "kind is one of point, wall"),
        (LEAST + "[source]\nkind = 'noise'", r"source\[1\].count is missing"),
        (LEAST + "[source]\nname = '=1+1'", "a name is a letter"),
        (LEAST + "[source]\npositions = [1, 2, 3]", "needs 4 entries"),
        (LEAST + "[source]\nkind = 'momentum'\nmomentum = [1, 0, 0]", "add it to measure.momenta"),
        (LEAST + "[measure]\nmesons = 'poin'", "did you mean 'pion'"),
        (LEAST + "[measure]\nmesons = 'gamma5'", "gamma5 is 15"),
        (LEAST + "[measure]\nmesons = []", "measures nothing"),
        (LEAST + "[solver]\nmethod = 'gmres'", "solver must be one of"),
        (LEAST + "mass = 0.1", "exactly one of kappa and mass"),
        (LEAST + "csw = true", "must be a number, not true"),
        (LEAST + "csw = 1,769", "line 5"),
        (LEAST.replace("0.12", "[0.1, 0.1]"), "action.kappa: 0.1 is listed twice"),
        (LEAST.replace("0.12", "nan"), "finite"),
        ("", "gauge is missing"),
        (LEAST.replace("cfg.*", r"data\cfg.*"), "line 2.*write a path with /"),
        (LEAST.replace("cfg.*", r"data\new"), r"gauge.files\[1\]: write a path with /"),
        (LEAST.replace('"cfg.*"', "\u201ccfg.*\u201d"), "straight quotes"),
        (LEAST.replace('"', ""), r"in 'files = cfg.\*'; put text in quotes"),
        (LEAST + "[compute]\ngrid = 1x1x1x2", "put text in quotes"),
        (LEAST + "[measure]\nnucleon = True", "lower case"),
        (LEAST.replace("0.12", "0,12"), "decimal point"),
        (LEAST.replace("0.12", "\u22120.12"), "plain minus"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(ds.InputError, match=message):
        read(text)


PAST_A_LIMIT = {
    "at most 262,144 characters": LEAST + "#" * 2**18,
    "more than 16 parts": "a." * 100_000 + "a = 1",
    "nested too deeply": "a = " + "[" * 100_000,
    "digits": "version = 0x" + "f" * 100_000,
    "1 to 1,024 characters": LEAST.replace("cfg.*", "*/" * 3000),
    "at most twice": LEAST.replace("cfg.*", "**/" * 100),
    "100,001 tasks": LEAST + "[source]\nkind = 'noise'\ncount = 100_001\nblock = 1",
    "unknown channel": LEAST + "[measure]\nmesons = [" + "'x'," * 60_000 + "]",
    "unknown key": LEAST + "k" * 100_000 + " = 1",
}


@pytest.mark.parametrize("cause", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_in_few_words(read, cause):
    with pytest.raises(ds.DslashError, match=cause) as refusal:
        read(PAST_A_LIMIT[cause])
    assert len(str(refusal.value)) < 1000
