"""Made-up problems of any size, for timing alone."""

import jax
import jax.numpy as jnp
import numpy as np

import nmjax


def valley(params):
    """Rosenbrock's function over each leaf."""
    return sum(jnp.sum(100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2) for w in params)


def random_leaves(leaves: int, size: int) -> list[jax.Array]:
    return [jnp.asarray(row) for row in np.random.default_rng(0).uniform(-1, 1, (leaves, size))]


def random_network(sizes, patterns: int, budget: int):
    """Random data, with a goal that cannot be met."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(patterns, sizes[0])), rng.normal(size=(patterns, sizes[-1]))
    return nmjax.mlp_problem(x, y, sizes[1:-1], goal=0, max_evals=budget)
