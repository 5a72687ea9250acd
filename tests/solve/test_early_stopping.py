import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax


def solve(held_out_at, **settings):
    """Gradient descent halves the distance from 0 to 1 at each step."""
    return nmjax.minimize(
        lambda w, _: ((w - 1) ** 2, {"twice": 2 * w}),
        0.0,
        nmjax.bp(0.25),
        args=(held_out_at,),
        validation=lambda w, at: jnp.abs(w - at),
        has_aux=True,
        **{"patience": 3} | settings,
    )


@pytest.mark.parametrize(
    ("settings", "status", "evals", "params"),
    [
        ({}, "stopped_early", 6, 0.75),
        ({"max_evals": 5}, "max_evals", 5, 0.75),
        ({"goal": 1e-9}, "stopped_early", 6, 0.75),
        ({"goal": 0.02}, "goal_met", 4, 0.875),
    ],
)
def test_a_run_goes_back_to_its_lowest_validation_unless_it_met_the_goal(
    settings, status, evals, params
):
    result = solve(0.7, **settings)
    assert (result.status, result.num_evals, result.params) == (status, evals, params)
    assert result.success == (settings in ({}, {"goal": 0.02}))
    assert (result.value, result.aux["twice"]) == ((params - 1) ** 2, 2 * params)
    assert result.validation == pytest.approx(params - 0.7)


def test_a_validation_that_is_never_finite_is_no_success():
    assert solve(np.nan).status == solve(np.nan, patience=500).status == "non_finite"


def test_the_best_trial_and_the_winner_go_by_validation():
    problem = nmjax.Problem(
        lambda w: (w - 1) ** 2, jax.random.normal, validation=lambda w: w**2, patience=2
    )
    study = nmjax.compare(problem, {"slow": nmjax.bp(0.01), "at once": nmjax.bp(0.5)})
    assert study.winner == "slow"
    assert study["slow"].best.validation == study["slow"].validation.min()
    assert study["slow"].best.value > study["slow"].value.min()
