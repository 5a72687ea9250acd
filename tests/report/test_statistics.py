"""Simulations with known answers. Each bound leaves room for the noise of the simulation itself."""

import numpy as np
import pytest
from scipy import stats

import nmjax
from nmjax.report.comparison import Comparison, corrected
from nmjax.report.scoring import Aim
from nmjax.report.statistics import cost_interval, holm, share_interval

BUDGET = 1000


def simulate(rng, trials, chance, mean):
    """A success takes a geometric number of evaluations, and a failure the whole budget."""
    success = rng.random(trials) < chance
    return np.where(success, rng.geometric(1 / mean, trials), BUDGET), success


def true_cost(chance, mean):
    return mean + BUDGET * (1 - chance) / chance


def run_tests(**samples):
    results = [
        nmjax.Result(None, 1.0 - won, won, None, evals, None, None, None, None)
        for evals, won in samples.values()
    ]
    return Comparison(results, Aim(0.5, BUDGET), labels=list(samples)).uncorrected_tests


@pytest.mark.parametrize(("trials", "chance"), [(30, 0.5), (100, 0.05), (100, 0.95), (300, 1.0)])
def test_intervals_cover_at_their_rate(trials, chance):
    rng, covered = np.random.default_rng(0), []
    for _ in range(250):
        evals, success = simulate(rng, trials, chance, 20)
        low, high = cost_interval(evals, success)
        least, most = share_interval(success)
        covered.append([low <= true_cost(chance, 20) <= high, least <= chance <= most])
    cost, share = np.mean(covered, axis=0)
    assert 0.93 <= cost < 1
    assert share >= 0.93


def test_with_many_trials_the_interval_is_scipys_bootstrap():
    evals, success = simulate(np.random.default_rng(1), 3000, 0.6, 200)
    expected = stats.bootstrap(
        (evals, success),
        lambda evals, success, axis: evals.sum(axis) / success.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=0,
    )
    assert cost_interval(evals, success) == pytest.approx(expected.confidence_interval, rel=0.006)


def test_no_success_has_a_lower_bound_alone():
    low, high = cost_interval(np.full(100, BUDGET), np.zeros(100, bool))
    assert low == pytest.approx(BUDGET / stats.beta.ppf(0.975, 1, 100), rel=0.06)
    assert high == np.inf


@pytest.mark.parametrize(
    ("trials", "first", "second"),
    [(10, (0.7, 50), (0.7, 50)), (100, (0.03, 50), (0.03, 50)), (200, (0.8, 50), (1.0, 300))],
)
def test_methods_of_equal_cost_are_seldom_called_different(trials, first, second):
    assert true_cost(*first) == pytest.approx(true_cost(*second))
    rng = np.random.default_rng(0)
    p_values = [
        run_tests(a=simulate(rng, trials, *first), b=simulate(rng, trials, *second)).p_cost[0]
        for _ in range(200)
    ]
    assert np.mean(np.array(p_values) < 0.05) < 0.085


def test_failures_count_against_a_method_whose_successes_are_quick():
    rng = np.random.default_rng(0)
    quick, sure = simulate(rng, 200, 0.5, 10), simulate(rng, 200, 1.0, 100)
    (row,) = corrected(run_tests(quick=quick, sure=sure)).itertuples()
    assert row.significant
    assert row.p_success == pytest.approx(2 * 0.5 ** np.sum(~quick[1]))


def test_pairing_finds_a_small_lead_that_holds_on_every_start():
    evals, success = simulate(np.random.default_rng(0), 100, 1.0, 300)
    assert stats.ttest_ind(evals, evals + 3).pvalue > 0.9
    assert run_tests(a=(evals, success), b=(evals + 3, success)).p_cost[0] < 1e-6
    assert run_tests(a=(evals[:3], success[:3]), b=(evals[:3] + 3, success[:3])).p_cost[0] >= 0.25


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02])
    np.testing.assert_array_equal(holm(np.array([0.6, 0.7])), [1, 1])
