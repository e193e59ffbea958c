"""`dslash analyze` on results whose masses are known."""

import csv
import json

import numpy as np
import pytest

from pydslash.measure.statistics import with_error
from pydslash.runs.gauges import Fingerprint, GaugeFacts
from pydslash.runs.parameters import Physics
from pydslash.runs.records import Header, Record, write_record
from pydslash.runs.tasks import file_name

T = np.arange(16)
PHYSICS = Physics(
    action={"kappa": 0.15},
    source={"name": "étoile", "positions": [[0, 0, 0, 0], [0, 0, 0, 8]]},
    measure={"mesons": ["pion", "a0"], "nucleon": True},
    tol=1e-8,
)


def write_results(folder, count):
    """The a0 is noise. Both sources of a configuration agree, so they must not count as two."""
    rng, pions = np.random.default_rng(1), []
    folder.mkdir()
    for number in range(count):
        noise = rng.normal(size=(3, 16))
        pions.append(np.cosh(0.4 * (T - 8)) * (1 + 0.02 * noise[0]))
        arrays = {
            "mesons": np.reshape([noise[1], pions[-1]], (1, 1, 1, 2, 1, 16)),
            "nucleon": np.reshape(np.exp(-1.1 * T) * (1 + 0.02 * noise[2]), (1, 1, 1, 1, 16)),
        }
        name, file = f"cfg.{number}", Fingerprint(str(number), "")
        gauge = GaugeFacts(file, (4, 4, 4, 16), False, 0.5 + 1e-4 * number, None)
        for first in range(2):
            header = Header(PHYSICS, name, "étoile", first, gauge)
            write_record(Record(header, {}, arrays), folder / file_name(name, "étoile", first))
    return np.array(pions)


def test_masses_as_a_table_json_csv_and_a_plot(dslash, tmp_path):
    pions = write_results(tmp_path / "out", 12)
    status, table, _ = dslash("analyze out --csv fits.csv --slices-csv t.csv --plot m.PDF")
    pion, a0, nucleon = json.loads(dslash("analyze out --json")[1])["states"]
    assert status == 0 and with_error(pion["mass"], pion["error"]) in table and "no signal" in table
    assert abs(pion["mass"] - 0.4) < 3 * pion["error"] < 0.02
    assert abs(nucleon["mass"] - 1.1) < 3 * nucleon["error"] < 0.02
    assert pion["correlator_error"] == pytest.approx(pions.std(axis=0, ddof=1) / 12**0.5)
    assert a0["mass"] is None and a0["note"].startswith("no signal")
    fits, slices = (
        list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))
        for name in ("fits.csv", "t.csv")
    )
    assert [row["mass"] for row in fits] == [str(pion["mass"]), "", str(nucleon["mass"])]
    assert fits[0]["source"] == "étoile"
    assert [float(row["correlator"]) for row in slices[:16]] == pytest.approx(pions.mean(axis=0))
    assert (tmp_path / "m.PDF").read_bytes().startswith(b"%PDF")
    assert "exists" in dslash("analyze out --csv fits.csv")[2]


def test_the_parts_of_each_error_and_the_autocorrelation_time_are_given(dslash, tmp_path):
    write_results(tmp_path / "out", 12)
    pion = json.loads(dslash("analyze out --json")[1])["states"][0]
    parts = [
        pion[f"error_{part}"] for part in ("statistical", "autocorrelation", "sample_size", "model")
    ]
    assert np.linalg.norm(parts) == pytest.approx(pion["error"]) and 0.5 <= pion["tau"] < 1.5
    row = next(line for line in dslash("analyze out")[1].splitlines() if "pion" in line)
    printed = row.rpartition(")")[2].split()
    assert np.linalg.norm([*map(int, printed[:4])]) == pytest.approx(
        int(row.rpartition("(")[2][:2]), abs=1
    )
    assert printed[4] == f"{pion['tau']:.1f}"


def test_a_plot_has_axes_for_each_state_whose_scale_no_noisy_point_sets(
    dslash, tmp_path, monkeypatch
):
    from matplotlib.figure import Figure

    figures, rng = [], np.random.default_rng(2)
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch())
    )
    physics = Physics(action={"kappa": [0.15, 0.16]}, measure={"mesons": "pion"}, tol=1e-8)
    (tmp_path / "out").mkdir()
    for number in range(12):
        noise = np.where(abs(T - 8) == 0, 0.3, 0.002) * rng.normal(size=(3, 16))
        mesons = np.cosh(np.outer([0.9, 0.7, 0.5], T - 8)) * (1 + noise)
        gauge = GaugeFacts(Fingerprint(str(number), ""), (4, 4, 4, 16), False, 1e-4 * number, None)
        record = Record(
            Header(physics, f"c{number}", "point", 0, gauge),
            {},
            {"mesons": mesons.reshape(1, 1, 3, 1, 1, 16)},
        )
        write_record(record, tmp_path / "out" / file_name(f"c{number}", "point", 0))
    assert "pseudoscalar" in dslash("analyze out --plot m.png")[1]
    panels = figures[0].axes
    assert [axes.get_title().partition(",")[0] for axes in panels] == [
        "pion",
        "pseudoscalar",
        "pion",
    ]
    for axes, mass in zip(panels, (0.9, 0.7, 0.5), strict=True):
        low, high = axes.get_ylim()
        assert mass - 0.01 < low < mass < high < mass + 0.01


def test_bins_windows_and_channels_can_be_chosen(dslash, tmp_path):
    pions = write_results(tmp_path / "out", 10)
    line = "analyze out --json --skip 2 --bin 2 --fit 3-6 --fit Nucleon=2,9"
    pion, nucleon = json.loads(dslash(f"{line} --channel pion --channel nucleon")[1])["states"]
    assert [(state["t_first"], state["t_last"]) for state in (pion, nucleon)] == [(3, 6), (2, 9)]
    bins = pions[2:].reshape(4, 2, 16).mean(axis=1)
    assert pion["correlator_error"] == pytest.approx(bins.std(axis=0, ddof=1) / 2)


@pytest.mark.parametrize(
    ("count", "line", "message"),
    [
        (0, "out", "no results"),
        (0, "absent", "no such folder"),
        (1, "out", "too few configurations"),
        (3, "out", "a fit needs 4, not 3"),
        (4, "out --channel a0", "no signal"),
        (4, "out --fit poin=2,4", "did you mean 'pion'"),
        (4, "out --fit 2,40", "less than 8"),
        (4, "out --plot m.doc", "one of '.png'"),
    ],
)
def test_what_cannot_be_fitted_is_named(dslash, tmp_path, count, line, message):
    write_results(tmp_path / "out", count)
    status, _, errors = dslash(f"analyze {line}")
    assert status == 1 and message in errors


def test_errors_are_written_in_units_of_the_last_digit():
    found = [with_error(*pair) for pair in [(0.6904, 0.0123), (1.3, 0.0996), (-1234.5, 120.0)]]
    assert found == ["0.690(12)", "1.30(10)", "-1234(120)"]
