"""Losses that JAX can differentiate only in forward mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax

TARGETS = np.array([0.5, 0.25])


def residuals(rates):
    """Of (1 - rates / 10) ** 10, in a loop that has no reverse mode."""
    turn, start = (lambda s: (s[0] + 1, s[1] * (1 - rates / 10))), (0, jnp.ones_like(rates))
    return jax.lax.while_loop(lambda s: s[0] < 10, turn, start)[1][:2] - TARGETS


LOSS = nmjax.SumOfSquares(residuals)
RATES = 10 * (1 - TARGETS**0.1)


@pytest.mark.parametrize(
    ("method", "bounds"),
    [(None, None), (nmjax.levenberg_marquardt(), (0, 1)), (nmjax.branin(), None)],
    ids=["default", "bounded LM", "Hessians"],
)
def test_it_finds_the_closed_form(method, bounds):
    result = nmjax.minimize(LOSS, jnp.full(2, 0.8), method, bounds=bounds)
    np.testing.assert_allclose(result.params, np.clip(RATES, *bounds or (0, 9)), atol=1e-3)


def test_run_trials_takes_params_of_several_leaves():
    problem = nmjax.Problem(lambda p: LOSS(jnp.stack(p)), lambda k: [*jax.random.uniform(k, (2,))])
    np.testing.assert_allclose(nmjax.run_trials(problem, trials=3).best.params, RATES, atol=1e-3)


def test_too_many_weights_are_refused(compiles_nothing):
    with (
        compiles_nothing(),
        pytest.raises(ValueError, match=r"only in forward mode.*1,001 weights"),
    ):
        nmjax.minimize(LOSS, np.ones(1001))
