import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import nmjax

T = np.linspace(-1, 1, 9)
CURVES = np.random.default_rng(0).normal(size=(300, 9))


def misfit(line, t, data):
    errors = line[0] * t + line[1] - data["y"]
    return jnp.sum(errors**2), {"errors": errors, "worst": jnp.max(jnp.abs(errors))}


def problem_of(curves):
    data = {"y": nmjax.per_trial(curves)}
    return nmjax.Problem(misfit, lambda key: jax.random.normal(key, (2,)), (T, data), has_aux=True)


@pytest.mark.parametrize("method", [None, optax.lbfgs()], ids=["default", "optax"])
def test_one_fit_for_each_curve_with_its_aux(method, compiles_nothing):
    trials = nmjax.run_trials(problem_of(CURVES), method)
    np.testing.assert_allclose(trials.params, np.polyfit(T, CURVES.T, 1).T, atol=1e-3)
    errors = trials.params[:, :1] * T + trials.params[:, 1:] - CURVES
    np.testing.assert_allclose(trials.aux["errors"], errors, atol=1e-5)
    np.testing.assert_allclose(trials.to_frame()["aux.worst"], abs(errors).max(axis=1), atol=1e-5)
    with compiles_nothing():
        again = nmjax.run_trials(problem_of(pd.DataFrame(CURVES[:200])), method)
    np.testing.assert_allclose(again.params, trials.params[:200], atol=1e-3)


def test_methods_are_judged_on_each_trials_own_best():
    study = nmjax.compare(problem_of(CURVES), {"still": optax.sgd(0.0), "default": nmjax.default()})
    assert study.to_frame().success.to_dict() == {"still": 0, "default": 1}
    with pytest.raises(ValueError, match="`per_trial`"):
        study.minima()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nmjax.run_trials(problem_of(CURVES), trials=7), "`per_trial` gives 300"),
        (lambda: nmjax.per_trial([[1, 2], [3]]), "one shape"),
        (lambda: nmjax.per_trial(3.0), "a row for each trial"),
        (lambda: nmjax.minimize(misfit, T[:2], args=problem_of(CURVES).args), "`jax.vmap`"),
        (lambda: nmjax.minimize(misfit, T[:2], args=(T, {"y": T})), "`has_aux=True`"),
        (lambda: nmjax.minimize(jnp.sum, T, has_aux=True), "a pair"),
    ],
)
def test_bad_input_is_named_before_anything_is_compiled(call, message, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match=message):
        call()
