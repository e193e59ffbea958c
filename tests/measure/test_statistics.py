import numpy as np
import pytest

import pydslash as ds
from perf.fit_coverage import CASES, Case, study
from pydslash.measure.statistics import FitError

T = np.arange(32)


def cosh(mass):
    return np.exp(-mass * T) + np.exp(-mass * (len(T) - T))


def ensemble(rng, count=60, growth=0.15):
    """A mass of 0.5 under an excited state, with noise that grows and is correlated in t."""
    covariance = 0.7 ** np.abs(T[:, None] - T)
    noise = rng.multivariate_normal(0 * T, covariance, count, method="cholesky")
    size = 0.05 * np.exp(growth * np.minimum(T, len(T) - T))
    return (cosh(0.5) + 2 * cosh(1.2)) * (1 + size * noise)


def test_the_jackknife_of_a_mean_is_the_standard_error():
    samples = np.random.default_rng(0).normal(size=(24, 3))
    estimate = ds.jackknife(samples)
    assert estimate.value == pytest.approx(samples.mean(axis=0))
    assert estimate.covariance == pytest.approx(np.cov(samples.T) / 24)
    bins = samples.reshape(6, 4, 3).mean(axis=1)
    assert ds.jackknife(samples, bin_size=4).error == pytest.approx(bins.std(0, ddof=1) / 6**0.5)
    both = ds.jackknife(samples[:, 0] + 1j * samples[:, 1]).error
    assert [both.real, both.imag] == pytest.approx(estimate.error[:2])


def test_the_jackknife_of_a_ratio_is_the_textbook_one():
    samples = np.random.default_rng(1).normal(5, 1, size=(10, 2))
    ratios = [np.divide(*np.delete(samples, i, axis=0).mean(axis=0)) for i in range(10)]
    estimate = ds.jackknife(samples, lambda mean: mean[0] / mean[1])
    assert estimate.error == pytest.approx(3 * np.std(ratios))


def test_unequal_bins_use_every_configuration_and_give_an_unbiased_variance():
    # With unit vectors as samples, the summed variance is its expectation for unit noise.
    estimate = ds.jackknife(np.eye(11), bin_size=3)
    assert estimate.value == pytest.approx(1 / 11)
    assert (estimate.error**2).sum() == pytest.approx(1 / 11)


@pytest.mark.parametrize("mass", [0.01, 0.7, 9.0])
def test_effective_masses_are_exact_for_one_state(mass):
    assert ds.effective_mass(-cosh(mass), "cosh") == pytest.approx([mass] * 31, rel=1e-9)
    assert ds.effective_mass([np.exp(-mass * T)], "LOG")[0] == pytest.approx([mass] * 31)


def test_an_effective_mass_that_does_not_exist_is_nan():
    assert np.isnan(ds.effective_mass([4, -2, 0, 0, 1], "log")).all()
    assert np.isnan(ds.effective_mass([1, 2, 3, 2], "cosh")).all()


@pytest.mark.parametrize("name", [*list(CASES)[:9], "gap 0.5, 10", *list(CASES)[-3:]])
def test_default_fits_cover_the_true_mass_as_often_as_their_errors_say(name):
    pulls, _ = study(CASES[name], 60, np.random.default_rng(1))
    assert len(pulls) == 60
    assert 0.55 <= np.mean(abs(pulls) <= 1) <= 0.92 and np.mean(abs(pulls) > 3) <= 0.05


def test_one_clean_state_pays_little_for_the_wider_search():
    rng, case = np.random.default_rng(2), CASES["one state, 100"]
    samples = [case.samples(rng) for _ in range(30)]
    default, plain = (
        np.median([ds.fit_plateau(each, "cosh", window).error for each in samples])
        for window in (None, (2, 15))
    )
    assert plain < default < 1.6 * plain


def test_autocorrelation_is_measured_unless_bins_are_given():
    samples = Case(count=2000, tau=4).samples(np.random.default_rng(3))
    default, window = (ds.fit_plateau(samples, "cosh", each) for each in (None, (3, 9)))
    unbinned = ds.fit_plateau(samples, "cosh", (3, 9), bin_size=1)
    for fit in default, window:
        assert fit.tau == pytest.approx(4, rel=0.25)
        assert np.linalg.norm(fit.parts) == pytest.approx(fit.error)
    assert window.mass == unbinned.mass
    assert window.error == pytest.approx(unbinned.error * (2 * window.tau) ** 0.5)
    binned = ds.fit_plateau(samples, "cosh", bin_size=40)
    assert not binned.parts.autocorrelation
    assert binned.parts.statistical == pytest.approx(np.hypot(*default.parts[:2]), rel=0.35)


@pytest.mark.parametrize("scale", [1e-163, -1e-290, 1e200])
def test_errors_do_not_depend_on_the_correlators_scale(scale):
    c = ensemble(np.random.default_rng(3))
    assert ds.jackknife(scale * c).error / abs(scale) == pytest.approx(ds.jackknife(c).error)
    scaled, plain = (ds.fit_plateau(each, "cosh") for each in (scale * c, c))
    assert (scaled.mass, scaled.error) == pytest.approx((plain.mass, plain.error))


def test_the_default_window_stays_clear_of_a_boundary_that_the_zeros_show():
    samples = CASES["up to a boundary, m 0.2"].samples(np.random.default_rng(4))
    told = ds.fit_plateau(samples, "open")
    assert told.window[1] < 46 - 10 and abs(told.mass - 0.2) < 3 * told.error
    assert ds.fit_plateau(np.pad(samples, [(0, 0), (0, 2)]), "log").mass == told.mass


def test_a_given_window_is_a_weighted_mean_with_the_correlated_chi_square():
    c = ensemble(np.random.default_rng(3))
    means = np.array([np.delete(c, i, axis=0).mean(axis=0) for i in range(60)])
    masses = np.log(means[:, 6:10] / means[:, 7:11])
    central = np.log(c.mean(0)[6:10] / c.mean(0)[7:11])
    covariance = np.cov(masses.T, ddof=0) * 59
    weights, inverse = 1 / np.diag(covariance), np.linalg.inv(covariance)
    left = central - (inverse @ central).sum() / inverse.sum()
    fit = ds.fit_plateau(c, "log", (6, 9))
    assert fit.mass == pytest.approx(np.average(central, weights=weights))
    assert fit.error == pytest.approx(np.average(masses, 1, weights).std() * 59**0.5)
    assert (fit.chi2, fit.dof) == (pytest.approx(left @ inverse @ left), 3)


GOOD = ensemble(np.random.default_rng(4), count=8)
NOISE = np.random.default_rng(5).normal(size=(20, 32))


@pytest.mark.parametrize(
    ("correlators", "options", "error", "message"),
    [
        (GOOD[:1], {}, FitError, "too few configurations"),
        (GOOD, {"bin_size": 3}, FitError, r"needs 12 \(4 bins of 3\), not 8"),
        (NOISE, {}, FitError, "no signal"),
        (NOISE, {"window": (3, 9)}, FitError, "no signal"),
        (0 * NOISE, {}, FitError, "no signal"),
        (1 / GOOD, {"kind": "log", "window": (3, 5)}, FitError, "does not fall"),
        ([cosh(0.5)] * 7, {}, FitError, "the same numbers"),
        ((cosh(0.5) + cosh(0.6)) * (1 + 1e-7 * NOISE), {}, FitError, "no plateau"),
        (GOOD, {"window": (3, 16)}, ds.InputError, "less than 16"),
        (GOOD, {"window": (5, 3)}, ds.InputError, "at least 5"),
        (GOOD[0], {}, ds.InputError, "configuration, t"),
        (GOOD + 0j, {}, ds.InputError, "real numbers"),
        (GOOD * np.nan, {}, ds.InputError, "NaN"),
    ],
)
def test_what_the_data_do_not_determine_is_refused(correlators, options, error, message):
    with pytest.raises(error, match=message):
        ds.fit_plateau(correlators, **{"kind": "cosh"} | options)
