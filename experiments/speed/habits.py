"""What people really write: `vmap` of Optax's L-BFGS loop, and a loop over scikit-learn."""

import time
import warnings

import jax
import numpy as np
import optax
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

import nmjax
from experiments.speed import batches
from experiments.speed.peers import optax_lbfgs
from experiments.speed.timing import measure
from experiments.speed.verify import count_successes


def vmapped_lbfgs(problem: nmjax.Problem, starts) -> float:
    """Successes per second. It stops at the goal, as well as where the docs' loop would."""

    def train(params):
        loop = optax_lbfgs(problem, params, None)

        def goes_on(carry):
            steps, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            is_steep = (steps == 0) | (optax.tree.norm(grad) >= 1e-3)
            return is_steep & (steps < problem.max_evals) & (loop.read(carry)[1] > problem.goal)

        params, value = loop.read(jax.lax.while_loop(goes_on, loop.step, loop.state))
        return params, value <= problem.goal

    starts = batches.rows(starts, 0, batches.trials_per_call(problem, starts))
    compiled = jax.jit(jax.vmap(train)).lower(starts).compile()
    timing = measure(lambda: compiled(starts), 0.5)
    return count_successes(problem, *jax.device_get(timing.result)) / timing.warm


def scikit_learn(problem, seconds: float = 1.0) -> float:
    """Successes per second, from its own starts. Its outputs are linear, and it knows no goal."""
    (x, y), began, successes, fits = problem.args, time.perf_counter(), 0, 0
    while (spent := time.perf_counter() - began) < seconds:
        model = MLPRegressor(
            hidden_layer_sizes=problem.sizes[1:-1],
            activation=problem.loss.activation,
            solver="lbfgs",
            alpha=0,
            max_iter=problem.max_evals,
            random_state=fits,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(x, y if y.shape[1] > 1 else y[:, 0])
        squares = (model.predict(x).reshape(y.shape) - y) ** 2
        successes += (np.mean if problem.loss.is_mean else np.sum)(squares) <= problem.goal
        fits += 1
    return successes / spent
