"""Check each claimed success again, from the weights alone."""

import dataclasses

import jax
import numpy as np

import nmjax
from experiments.speed.peers import measure_of

# A float32 run that only just met the goal may be this far above it in float64.
_ROUNDING = 1e-3


def count_successes(problem: nmjax.Problem, params, claimed: np.ndarray) -> int:
    """How many of the trials that claim to have met the goal do so in float64."""
    # Copies, since JAX remembers the float32 form of an array that it has seen.
    problem = dataclasses.replace(problem, args=jax.tree.map(np.array, problem.args))
    with jax.enable_x64():
        exact = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
        measures = jax.lax.map(lambda one: measure_of(problem, one), exact, batch_size=256)
    return int(
        np.sum(claimed & (np.asarray(measures) <= problem.goal + _ROUNDING * abs(problem.goal)))
    )
