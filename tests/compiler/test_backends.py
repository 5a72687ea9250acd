"""Whatever plain `jax.vmap` can run, `run_trials` runs."""

import chex
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import pytest
from jax import lax
from jax.experimental import io_callback, sparse

import nmjax
from nmjax.pool import config

TIMES = np.linspace(0, 2, 10)
STARTS = np.linspace(0.2, 2, 40, dtype=np.float32)


def decay(adjoint):
    def residuals(rate):
        term, saved = diffrax.ODETerm(lambda t, y, k: -k * y), diffrax.SaveAt(ts=TIMES)
        options = {"saveat": saved, "adjoint": adjoint, "max_steps": 32}
        solution = diffrax.diffeqsolve(term, diffrax.Heun(), 0, 2, 0.1, 1.0, rate, **options)
        return solution.ys - np.exp(-0.7 * TIMES)

    return nmjax.SumOfSquares(residuals)


def test_diffrax_falls_back_on_plain_vmap():
    problem = nmjax.Problem(decay(diffrax.RecursiveCheckpointAdjoint()), None, max_evals=50)
    trials = nmjax.run_trials(problem, nmjax.bfgs(), starts=STARTS)
    assert trials.backend == "vmap"
    np.testing.assert_allclose(trials.params, 0.7, atol=2e-3)
    with pytest.raises(ValueError, match="cannot be vmap'd"):
        nmjax.run_trials(problem, nmjax.bfgs(), starts=STARTS, backend="tuned")


@pytest.mark.parametrize("method", [None, nmjax.levenberg_marquardt()], ids=["default", "LM"])
@pytest.mark.parametrize("name", ["RecursiveCheckpointAdjoint", "ForwardMode", "DirectAdjoint"])
def test_each_adjoint_of_diffrax_within_bounds_and_with_a_store(name, method, tmp_path):
    problem = nmjax.Problem(decay(getattr(diffrax, name)()), None, max_evals=60, bounds=(0, 3))
    trials = nmjax.run_trials(problem, method, starts=STARTS, store=tmp_path)
    np.testing.assert_allclose(trials.params, 0.7, atol=2e-3)


def by_reference(w):
    total = jax.new_ref(jnp.float32(1))
    total[...] += w
    return total[...] ** 2


def by_callback(w):
    shape = jax.ShapeDtypeStruct((), np.float32)
    return w * jax.pure_callback(np.cos, shape, lax.stop_gradient(w), vmap_method="expand_dims")


def with_side_effect(w):
    io_callback(lambda _: None, None, lax.stop_gradient(w))
    return w**2


def by_own_batching_rule(w):
    double = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    double.def_vmap(lambda size, is_mapped, x: (x + x, True))
    return w * double(lax.stop_gradient(w))


UNUSUAL = {
    "reference": by_reference,
    "callback": by_callback,
    "side effect": with_side_effect,
    "own batching rule": by_own_batching_rule,
    "sparse": lambda w: jnp.sum(sparse.BCOO.fromdense(np.eye(3), nse=3) @ (w**2 * np.arange(3))),
    "switch": lambda w: lax.switch((2 * w).astype(int), [jnp.sin, jnp.cos, jnp.tanh], w),
    "iterative solver": lambda w: jax.scipy.sparse.linalg.cg(lambda x: (1 + w) * x, jnp.ones(2))[
        0
    ].sum(),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_losses_take_the_step_that_plain_vmap_gives(name):
    loss = UNUSUAL[name]
    problem = nmjax.Problem(loss, None, goal=-9, max_evals=2)
    history = nmjax.run_trials(problem, optax.sgd(1.0), starts=STARTS, history=True).history
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(loss)))(STARTS)
    np.testing.assert_allclose(history.value[:, 0], values, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(history.params[:, 1], STARTS - grads, rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("x64")
def test_the_back_ends_agree_and_can_be_chosen():
    problem = nmjax.problems.parity(goal=2.05, max_evals=12)
    tuned = nmjax.run_trials(problem, trials=99, history=True)
    (plain,) = nmjax.compare(
        problem, {"": nmjax.default()}, trials=99, history=True, backend="vmap"
    ).values()
    assert (tuned.backend, plain.backend) == ("tuned", "vmap")
    chex.assert_trees_all_close(tuned, plain, rtol=1e-6)
    with pytest.raises(ValueError, match="`backend` must be one of"):
        nmjax.run_trials(problem, backend="gpu")


def test_a_loss_that_finds_a_root_with_optimistix():
    def loss(w):
        cubic = optimistix.root_find(
            lambda y, c: y**3 + y - c, optimistix.Newton(1e-5, 1e-5), 1.0, w
        )
        return (cubic.value - 1) ** 2

    trials = nmjax.run_trials(nmjax.Problem(loss, None, goal=1e-8), nmjax.bfgs(), starts=STARTS)
    np.testing.assert_allclose(trials.params, 2, atol=1e-3)


@pytest.mark.parametrize("is_last", [True, False])
def test_the_tuned_back_end_runs_the_tiniest_pool(is_last, monkeypatch):
    """XLA would compile so small a loop as one kernel, and abort on the barriers in it."""
    monkeypatch.setattr(config, "_suits_lanes_last", lambda cost: is_last)
    problem = nmjax.Problem(lambda w: w**2, None, goal=-1, max_evals=3)
    trials = nmjax.run_trials(problem, nmjax.bp(0.25), starts=np.ones(1), backend="tuned")
    assert trials.params == 0.25
