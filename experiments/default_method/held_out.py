"""Problems on which to judge a default method once. Do not tune a method on them.

Each goal was chosen with `optax.lbfgs`, `optax.adam` and `optax.rprop` alone, so that at least one
of them reaches it in float32 from some starts.
"""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import nmjax

Layers = list[tuple[jax.Array, jax.Array]]


def multiplexer() -> nmjax.Problem:
    """Two address bits pick one of four data bits, on a 6-4-1 tanh network."""
    x = _bit_patterns(6)
    y = x[np.arange(len(x)), 2 + 2 * x[:, 0] + x[:, 1]]
    return nmjax.mlp_problem(x, y, 4, loss="sse", goal=0.05, max_evals=1000)


def symmetry() -> nmjax.Problem:
    """Whether six bits read the same backwards, on a 6-3-1 logistic network."""
    x = _bit_patterns(6)
    y = (x == x[:, ::-1]).all(axis=1).astype(float)
    return _logistic_network(x, y, 3, goal=0.05, max_evals=500)


def addition() -> nmjax.Problem:
    """The four bits of the sum of two three-bit numbers, 6-10-4 tanh, by cross-entropy."""
    x = _bit_patterns(6)
    y = _bit_patterns(4)[x @ [4, 2, 1, 4, 2, 1]]
    return nmjax.mlp_problem(
        x, y, 10, output="logistic", loss="cross_entropy", goal=0.002, max_evals=500
    )


def parity_5() -> nmjax.Problem:
    """The parity of five bits, on a 5-5-1 tanh network."""
    x = _bit_patterns(5)
    return nmjax.mlp_problem(x, x.sum(axis=1) % 2, 5, loss="sse", goal=0.02, max_evals=1000)


def encoder() -> nmjax.Problem:
    """Sixteen one-hot patterns through a bottleneck, on a 16-4-16 logistic network."""
    return _logistic_network(np.eye(16), np.eye(16), 4, goal=0.1, max_evals=500)


def curve_autoencoder() -> nmjax.Problem:
    """Points of a helix through one unit, on a 3-6-1-6-3 tanh network."""
    angle = np.linspace(0, 1.5 * np.pi, 40)
    x = np.column_stack([np.cos(angle), np.sin(angle), angle / 3])
    return nmjax.mlp_problem(x, x, (6, 1, 6), goal=1e-4, max_evals=2000)


def sinc() -> nmjax.Problem:
    """sin(x) / x over [-10, 10], precisely, on a 1-10-1 tanh network."""
    x = np.linspace(-10, 10, 60)
    return nmjax.mlp_problem(x, np.sinc(x / np.pi), 10, goal=1e-5, max_evals=3000)


def robot_arm() -> nmjax.Problem:
    """The position of a two-link arm's tip from its angles, precisely, 2-12-2 tanh."""
    angles = np.random.default_rng(1).uniform([-1.5, 0.3], [1.5, 2.8], (100, 2))
    tip = 2 * np.exp(1j * angles[:, 0]) + 1.3 * np.exp(1j * angles.sum(axis=1))
    y = np.column_stack([tip.real, tip.imag])
    return nmjax.mlp_problem(angles, y, 12, goal=1e-4, max_evals=3000)


def friedman() -> nmjax.Problem:
    """Friedman's function of five variables, without noise, on a 5-10-1 tanh network."""
    x = np.random.default_rng(2).uniform(size=(200, 5))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:] @ [10, 5]
    return nmjax.mlp_problem(x, y, 10, goal=0.01, max_evals=3000)


def checkerboard() -> nmjax.Problem:
    """A board of 3 by 3 squares, to 1% errors, on a 2-12-1 logistic network by squared error."""
    x = np.random.default_rng(3).uniform(-1.5, 1.5, (150, 2))
    y = np.round(x).sum(axis=1) % 2
    return _logistic_network(x, y, 12, goal=0.01, max_evals=1000, goal_on="error_rate")


def deep_rings() -> nmjax.Problem:
    """Three concentric rings, on a tanh network of six hidden layers of 6, by cross-entropy."""
    rng = np.random.default_rng(4)
    labels = np.arange(120) % 3
    radius = 1 + labels + rng.uniform(-0.4, 0.4, 120)
    points = radius * np.exp(2j * np.pi * rng.uniform(size=120))
    x = np.column_stack([points.real, points.imag])
    return nmjax.mlp_problem(x, labels, (6,) * 6, loss="cross_entropy", goal=0.005, max_evals=500)


def relu_clusters() -> nmjax.Problem:
    """Eight classes of five overlapping clusters each, 12-40-32-8 ReLU, by cross-entropy."""
    rng = np.random.default_rng(5)
    cluster = np.arange(320) % 40
    x = rng.normal(size=(40, 12))[cluster] + rng.normal(size=(320, 12))
    return nmjax.mlp_problem(
        x,
        cluster % 8,
        (40, 32),
        activation=jax.nn.relu,
        loss="cross_entropy",
        goal=0.005,
        max_evals=500,
    )


def oscillator() -> nmjax.Problem:
    """A physics-informed 1-12-1 tanh network for a damped oscillator over two periods."""
    loss = nmjax.SumOfSquares(_oscillator_residuals)
    times = np.linspace(-1, 1, 32)
    init = nmjax.mlp_problem(times, times, 12, standardize=False).init
    return nmjax.Problem(loss, init, (times,), goal=1e-4, max_evals=2000)


def spectral_line() -> nmjax.Problem:
    """A peak on a falling background, in counts and eV: five parameters from 3e-6 to 7e5."""
    energies = np.linspace(4e5, 9e5, 80)
    truth = np.array([2e4, 3e-6, 5e3, 6.62e5, 3e4])
    counts = np.random.default_rng(6).poisson(_spectrum(truth, energies, np)).astype(float)
    chi_square_at_truth = np.sum((_spectrum(truth, energies, np) - counts) ** 2 / counts)

    def residuals(params: jax.Array, energies: jax.Array, counts: jax.Array) -> jax.Array:
        return (_spectrum(params, energies, jnp) - counts) / jnp.sqrt(counts)

    def init(key: jax.Array) -> jax.Array:
        """Guesses that one might read off a plot."""
        low, high = jnp.array([[1e4, 1e-6, 2e3, 6.2e5, 1.5e4], [4e4, 6e-6, 1e4, 7e5, 6e4]])
        return jax.random.uniform(key, (5,), minval=low, maxval=high)

    goal = float(chi_square_at_truth)  # a fit as good as the truth
    loss = nmjax.SumOfSquares(residuals)
    return nmjax.Problem(loss, init, (energies, counts), goal, 1000)


def _bit_patterns(bits: int) -> np.ndarray:
    """Row i holds the binary digits of i."""
    return np.array(list(itertools.product([0, 1], repeat=bits)))


_logistic_network = functools.partial(
    nmjax.mlp_problem, activation="logistic", output="logistic", loss="sse", standardize=False
)


def _oscillator_residuals(params: Layers, times: jax.Array) -> jax.Array:
    """u'' + 2 u' + (2 pi)^2 u = 0, from u = 1 at rest, in units of the restoring force."""
    frequency = 2 * np.pi

    def position(t: jax.Array) -> jax.Array:
        return nmjax.mlp.forward(params, t[:, None])[:, 0]

    def motion(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(position, (t,), (jnp.ones_like(t),))

    (u, speed), (_, acceleration) = jax.jvp(motion, (times,), (jnp.ones_like(times),))
    imbalance = (acceleration + 2 * speed) / frequency**2 + u
    return jnp.hstack([imbalance / len(times) ** 0.5, u[0] - 1, speed[0] / frequency])


def _spectrum(params: Any, energies: Any, xp: ModuleType) -> Any:
    background, decay, height, centre, width = params
    peak = height * xp.exp(-(((energies - centre) / width) ** 2) / 2)
    return background * xp.exp(-decay * energies) + peak


PROBLEMS: dict[str, Callable[[], nmjax.Problem]] = {
    make.__name__: make
    for make in (
        multiplexer,
        symmetry,
        addition,
        parity_5,
        encoder,
        curve_autoencoder,
        sinc,
        robot_arm,
        friedman,
        checkerboard,
        deep_rings,
        relu_clusters,
        oscillator,
        spectral_line,
    )
}
