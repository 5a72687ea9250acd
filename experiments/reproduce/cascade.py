"""Cascade correlation as a row of a table. It grows its network, so the engine cannot run it."""

import jax
import numpy as np

import nmjax
from experiments.cascade_correlation import predict, train
from experiments.reproduce.lab import SEED
from experiments.reproduce.runs import Outcome


def cascade_correlation(problem: nmjax.MlpProblem, trials: int) -> Outcome:
    """Grow networks on a problem with unscaled data and one 0/1 target."""
    (x, y), (test_x, test_y) = problem.args, problem.test
    keys = jax.random.split(jax.random.key(SEED), trials)
    grown = jax.device_get(jax.vmap(lambda key: train(key, x, y[:, 0]))(keys))
    answers = np.round(jax.vmap(predict, (0, None))(grown.network, test_x))
    accuracy = 100 * np.mean(answers == test_y, axis=1)
    size = f"median size {np.median(grown.network.num_hidden):g}"
    return Outcome(grown.success, grown.num_epochs, grown.num_epochs, accuracy, size)
