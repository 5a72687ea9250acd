"""The problems of the race, in three sets."""

import jax
import jax.numpy as jnp
import numpy as np

import nmjax
from experiments.default_method import held_out
from experiments.default_method.race import PAPERS


def decay_curve() -> nmjax.Problem:
    """Two exponential decays, fitted to 60 noisy points as well as the truth fits them."""
    times = np.linspace(0, 8, 60)
    clean = 3 * np.exp(-2.5 * times) + np.exp(-0.3 * times)
    signal = clean + 0.01 * np.random.default_rng(0).normal(size=60)

    def residuals(params, times, signal):
        terms = params["heights"] * jnp.exp(-params["rates"] * times[:, None])
        return terms.sum(axis=1) - signal

    def init(key):
        heights, rates = jax.random.uniform(key, (2, 2), minval=0.1, maxval=4)
        return {"heights": heights, "rates": rates}

    goal = float(np.sum((signal - clean) ** 2))
    return nmjax.Problem(nmjax.SumOfSquares(residuals), init, (times, signal), goal)


def flax_model() -> nmjax.Problem:
    """A 3-12-12-2 network of Linen's, with its own starts, on 128 points of a smooth map."""
    from flax import linen as nn  # noqa: PLC0415 (slow to import)

    model = nn.Sequential([nn.Dense(12), nn.tanh, nn.Dense(12), nn.tanh, nn.Dense(2)])
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (128, 3))
    y = np.column_stack([np.sin(x[:, 0] * x[:, 1]), np.exp(-(x[:, 2] ** 2)) * x[:, 0]])

    def loss(params, x, y):
        return jnp.mean((model.apply(params, x) - y) ** 2)

    return nmjax.Problem(loss, lambda key: model.init(key, x[:1]), (x, y), goal=1e-3)


SETS = {
    "papers": PAPERS,
    "own-losses": {"decay_curve": decay_curve, "flax_model": flax_model},
    "held-out": held_out.PROBLEMS,
}
