"""Runs between open and Dirichlet boundaries. Links that are their own mirror image in time make
the reflection exact on one configuration."""

import json

import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge_files import nersc

T = 8
RUN = """
gauge.files = "cfg.*"
action = {{ kappa = [0.11, 0.12], csw = 1.1, boundary = {boundary} }}
measure = {{ mesons = "all", nucleon = true, loops = 0, momenta = [[0, 0, 0], [1, 0, 0]] }}
[[source]]
name = "both"
positions = [[1, 0, 0, 1], [1, 0, 0, 6], [1, 0, 0, 4]]
[[source]]
name = "first"
positions = [1, 0, 0, 1]
"""


def symmetric_links(seed, is_open):
    links = reference.random_links((4, 2, 2, T), seed, 0.3)
    links[:3, T // 2 :] = links[:3, T // 2 - 1 :: -1]
    links[3, T // 2 : -1] = reference.dagger(links[3, T // 2 - 2 :: -1])
    links[3, [T // 2 - 1, -1]] = np.eye(3)
    links[3, -1] *= not is_open
    return links


@pytest.mark.parametrize(
    ("is_open", "boundary"),
    [(True, "[1, 1, 1, -1]"), (True, '[1, 1, 1, "0.6+0.8i"]'), (False, "[1, 1, 1, 0]")],
)
def test_a_source_at_the_far_boundary_is_the_mirror_image_of_one_at_the_near(
    tmp_path, is_open, boundary
):
    (tmp_path / "cfg.1").write_bytes(nersc(symmetric_links(1, is_open)))
    (run := tmp_path / "run.toml").write_text(RUN.format(boundary=boundary))
    results = ds.load_results(ds.run(run).output)
    assert [(each.label, each.room) for each in results.groups("both")] == [
        ("t=1&6", 7 - is_open),
        ("t=4", 5 - is_open),
    ]
    for channel in "nucleon", *range(16):
        options = {"quarks": 0.11 if channel == "nucleon" else (0.11, 0.12), "momentum": (1, 0, 0)}
        expected = results.correlator(channel, source="first", **options)
        found = results.correlator(channel, source="both", group=0, **options)
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-13)
    with pytest.raises(ds.InputError, match=r"say which group, 0 \(t=1&6\), 1 \(t=4\)"):
        results.correlator(source="both", quarks=0.11)


def test_analyze_keeps_groups_apart_and_the_boundaries_out(dslash, tmp_path):
    for seed in range(4):
        (tmp_path / f"cfg.{seed}").write_bytes(nersc(symmetric_links(seed, True)))
    (tmp_path / "run.toml").write_text(
        'gauge.files = "cfg.*"\naction.kappa = 0.11\nmeasure = { mesons = "pion", loops = 0 }\n'
        'source = [{ positions = [[0, 0, 0, 1], [0, 0, 0, 4]] }, { kind = "noise", count = 12 }]'
    )
    results = ds.load_results(ds.run("run.toml").output)
    found = json.loads(dslash("analyze run.toml --json --fit 1,3 --plot m.svg")[1])
    near, middle = found["states"]
    assert (near["place"], len(near["correlator"]), near["t_last"]) == ("t=1", 6, 3)
    assert (middle["place"], middle["note"]) == (
        "t=4",
        "no plateau: the window reaches the boundary",
    )
    (loop,) = found["loops"]
    assert loop["mean"][0] == pytest.approx(results.loops()[..., 2:6].mean().real)


def test_walls_in_space_tell_sources_apart_too(tmp_path):
    (tmp_path / "cfg").write_bytes(nersc(reference.random_links((4, 2, 2, 4), 1, 0.3)))
    (tmp_path / "run.toml").write_text(
        'gauge.files = "cfg"\naction = { kappa = 0.11, boundary = [0, 1, 1, -1] }\n'
        "source.positions = [[0, 0, 0, 0], [1, 0, 0, 0], [3, 1, 0, 3]]"
    )
    groups = ds.load_results(ds.run(tmp_path / "run.toml").output).groups()
    assert [(each.label, each.numbers) for each in groups] == [("x=0&3", (0, 2)), ("x=1", (1,))]
