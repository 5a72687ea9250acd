"""Losses built at random from many operations. Compiled, they must agree with eager JAX."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import nmjax
from nmjax.compiler.backends import Backend, TunedBackend
from nmjax.compiler.layout import Layout
from nmjax.pool import batch
from nmjax.pool.config import PoolConfig

LANES = 32


def scanned(a, b):
    return lax.scan(lambda carry, x: (jnp.maximum(carry / 2, x), carry), b[0], a * b + a)[1]


def factored(a, b):
    matrix = jnp.outer(a[:3], a[:3]) + 2 * jnp.eye(3)
    return b * jnp.linalg.solve(matrix, b[:3]).sum() + jnp.linalg.cholesky(matrix)[2, 1]


# Each takes two vectors of one length, and gives another whose entries are not much larger.
ARITHMETIC = {
    "product": lambda a, b: a * b + a,
    "products": lambda a, b: a * a * b - 0.7 * b * b[::-1],
    "quotient": lambda a, b: a / (1 + b * b),
    "tanh": lambda a, b: jnp.tanh(a + b),
    "logistic": lambda a, b: jax.nn.sigmoid(a) * b,
    "exp": lambda a, b: jnp.exp(-a * a) - b,
    "log": lambda a, b: jnp.log1p(a * a) + jnp.sqrt(1 + b * b),
    "trigonometry": lambda a, b: jnp.sin(a) * jnp.arctan2(b, 2.0),
    "power": lambda a, b: (1 + a * a) ** jnp.cos(b),
    "erf": lambda a, b: jax.scipy.special.erf(a) + jax.nn.gelu(b),
    "softplus": lambda a, b: jax.nn.softplus(a) - jnp.logaddexp(a, b),
    "mean": lambda a, b: a - b.mean() * a.std(),
    "prod": lambda a, b: a * jnp.prod(1 + b / len(b)),
    "cumsum": lambda a, b: jnp.cumsum(a * b) / len(a),
    "softmax": lambda a, b: jax.nn.softmax(a) + jax.nn.logsumexp(a * b),
    "dot": lambda a, b: a * (a @ b) / len(a),
    "matrix": lambda a, b: jnp.tanh(jnp.outer(a, b)) @ a / len(a),
    "einsum": lambda a, b: jnp.einsum("ij,ik->j", *[jnp.stack([a, b])] * 2) / len(a),
    "convolution": lambda a, b: jnp.convolve(a, b[:3], "same"),
    "fft": lambda a, b: jnp.fft.fft(a + 1j * b).real / len(a),
    "shifts": lambda a, b: jnp.roll(a, 2) * jnp.pad(jnp.diff(b), (1, 0)),
    "indexing": lambda a, b: a.at[np.array([0, 2, 2])].add(b[:3]).at[1].set(b[-1]),
    "linear algebra": factored,
    "checkpoint": jax.checkpoint(lambda a, b: jnp.sin(a * b) + a),
}
# These choose among numbers, and their gradients must find the ones that were chosen.
CHOICES = {
    "max": lambda a, b: b - a.max(),
    "min": lambda a, b: b * a.min(),
    "largest size": lambda a, b: b / (1 + jnp.abs(a).max()),
    "range": lambda a, b: b * (a - a.min()) / (jnp.ptp(a) + 0.1),
    "root of the excess": lambda a, b: b + (a - a.min()) ** 1.5,
    "rows' max": lambda a, b: (jnp.outer(a, b) + a[:, None] * 0.3).max(axis=1),
    "maximum": jnp.maximum,
    "clip": lambda a, b: jnp.clip(a, -0.6, 0.7) * b,
    "relu": lambda a, b: jax.nn.relu(a) - jnp.where(b > 0.1, b, a * b),
    "cummax": lambda a, b: lax.cummax(a) * b,
    "sort": lambda a, b: jnp.sort(a) * b + jnp.median(a),
    "top k": lambda a, b: b + lax.top_k(a, 2)[0].sum() + b[a.argmin()],
    "own mask": lambda a, b: b + jnp.where(a[None] >= a.max(), a[None], 0).sum(),
    "scatter max": lambda a, b: b.at[np.array([0, 0, 1])].max(a[:3]),
    "pooling": lambda a, b: b * lax.reduce_window(a, -jnp.inf, lax.max, (3,), (1,), "SAME"),
    "scan": scanned,
    "cond": lambda a, b: lax.cond(a[0] > 0, lambda: b * a.max(), lambda: b + (a * b).min()),
}


def random_loss(seed):
    """A sum of short chains of operations. Five seeds in a row use every operation."""
    rng = np.random.default_rng(seed)
    t, y = rng.normal(size=(2, [7, 50, 5, 19, 130][seed // 5 % 5 - seed % 5])).astype(np.float32)
    arithmetic, choices = (
        rng.permutation(list(table)[seed % 5 :: 5]) for table in (ARITHMETIC, CHOICES)
    )

    def loss(p):
        terms = []
        for i, choice in enumerate(np.resize(choices, len(arithmetic))):
            a = p[0] * t * t + p[1] * t + (i + 1) * p[2] * y
            b = ARITHMETIC[arithmetic[i]](p[3] * y - p[2] * t, jnp.tanh(a))
            # XLA computes an array twice only if it is cheap, and has few readers.
            cheap = p[3] * t * t + p[i % 3] * t + p[0] - (i + 1) * y
            terms += [CHOICES[choice](b, a), CHOICES[choice](cheap, jnp.cos(y))]
        return sum(jnp.mean(jnp.sin(term + y)) for term in terms)

    return loss, rng.normal(size=(2 * LANES, 4)).astype(np.float32) / 2


class KeepTheGradient(NamedTuple):
    needs = ("grad",)

    def init(self, weights, space):
        return weights

    def step(self, state, seen):
        return seen.grad, nmjax.methods.Reply(seen.weights)

    def info(self, state):
        return state


KEEP = nmjax.methods.Method.of(KeepTheGradient())


def tuned(lanes, is_last):
    return TunedBackend(Layout(lanes, is_last, IS_CPU), jax.default_backend(), hides_long_sum=True)


def in_a_pool(backend, loss, starts, monkeypatch):
    config = PoolConfig(backend, 4 * LANES, 4, 0.25)
    monkeypatch.setattr(batch, "choose_config", lambda *_: config)
    problem = nmjax.Problem(loss, None, goal=-1e9, max_evals=1)
    return nmjax.run_trials(problem, KEEP, starts=starts, backend="tuned")


def by_minimize(loss, starts, monkeypatch):
    return jax.vmap(lambda p: nmjax.minimize(loss, p, KEEP, goal=-1e9, max_evals=1))(starts)


IS_CPU = jax.default_backend() == "cpu"
WAYS = {
    "lanes last": functools.partial(in_a_pool, tuned(LANES, True)),
    "lanes first": functools.partial(in_a_pool, tuned(LANES // 2, False)),
    "plain vmap": functools.partial(in_a_pool, Backend(Layout(LANES, False, IS_CPU))),
    "minimize": by_minimize,
}


def assert_agree(loss, starts, monkeypatch):
    with jax.default_matmul_precision("highest"):
        values, grads = map(np.asarray, jax.vmap(jax.value_and_grad(loss))(starts))  # not jitted
    for way, evaluate in WAYS.items():
        found = evaluate(loss, starts, monkeypatch)
        np.testing.assert_allclose(found.value, values, rtol=1e-4, atol=1e-4, err_msg=way)
        errors = np.abs(found.info - grads).max(axis=1) / (1 + np.abs(grads).max(axis=1))
        assert errors.max() < 1e-3, way


@pytest.mark.parametrize("seed", range(10))
def test_random_losses(seed, monkeypatch):
    assert_agree(*random_loss(seed), monkeypatch)


@pytest.mark.parametrize("points", [7, 50])
def test_a_minimax_fit_and_a_model_scaled_by_its_own_range(points, monkeypatch):
    rng = np.random.default_rng(0)
    t = rng.normal(size=points).astype(np.float32)

    def loss(p):
        model = p[0] * t * t + p[1] * t + p[2]
        scaled = (model - model.min()) / jnp.ptp(model)
        return jnp.max(jnp.abs(model - np.exp(t))) + jnp.mean((scaled - np.sin(t)) ** 2)

    assert_agree(loss, rng.normal(size=(200, 3)).astype(np.float32), monkeypatch)
