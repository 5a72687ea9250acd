"""Losses and starts that call LAPACK, whose batches can hang XLA's threads."""

import functools
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import nmjax
from nmjax.compiler.staging import run_staged
from nmjax.pool import batch, scheduler

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp, numpy as np, nmjax

X = np.linspace(0, 5, 60) * np.linspace(1, 2, 20)[:, None]

def likelihood(p, x):
    kernel = jnp.exp(p[0] - (x[:, None] - x) ** 2 * jnp.exp(p[1])) + 0.1 * jnp.eye(len(x))
    factor = jnp.linalg.cholesky(kernel)
    whitened = jax.scipy.linalg.solve_triangular(factor, jnp.sin(x), lower=True)
    return whitened @ whitened / 2 + jnp.log(jnp.diag(factor)).sum()

def own_batch(p):
    return jax.vmap(likelihood, (None, 0))(p, X).sum()

normal = lambda key: jax.random.normal(key, (2,))
orthogonal = lambda key: jax.nn.initializers.orthogonal()(key, (32, 32))
run = lambda loss, init, trials: nmjax.run_trials(
    nmjax.Problem(loss, init, goal=-1e9, max_evals=5), nmjax.nmbbp(), trials=trials
).value
jobs = [
    lambda: run(own_batch, normal, 8),
    lambda: run(lambda p: likelihood(p, X[0]), normal, 64),
    lambda: run(jnp.sum, orthogonal, 300),
    lambda: jax.vmap(lambda p: nmjax.minimize(own_batch, p, nmjax.nmbbp(), max_evals=3).value)(
        jnp.zeros((2, 2))
    ),
]
for job in jobs:
    assert np.isfinite(job()).all()
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda _: np.isfinite(job()).all(), range(6)))
"""


def test_no_batch_hangs_from_one_calling_thread_or_several():
    """In a process of its own, which can be stopped if it does."""
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=200)


def decompositions(a):
    definite = a @ a.mT + jnp.eye(a.shape[-1])
    shared = np.triu(np.ones(a.shape[-2:])) + np.eye(a.shape[-1])
    return {
        "solve": jnp.linalg.solve(definite, a),
        "cholesky": jnp.linalg.cholesky(definite),
        "eigh": jnp.linalg.eigvalsh(definite),
        "svd": jnp.linalg.svd(a[..., 1:], compute_uv=False),
        "qr": jnp.abs(jnp.linalg.qr(a[..., 1:])[0]),
        "shared": jax.scipy.linalg.solve_triangular(shared, a.reshape(-1, a.shape[-1]).T),
    }


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("shape", [(2, 3, 30, 4, 4), (3, 2, 14, 14)])
def test_a_batch_taken_in_turn_gives_what_the_whole_would(shape):
    matrices = np.random.default_rng(0).normal(size=shape)
    found = jax.jit(jax.vmap(functools.partial(run_staged, decompositions, ())))(matrices)
    chex.assert_trees_all_close(found, jax.jit(jax.vmap(decompositions))(matrices), rtol=1e-7)


@pytest.mark.usefixtures("on_cpu")
def test_lapack_has_one_thread_while_several_pools_run(monkeypatch):
    def count_threads():
        found = threadpoolctl.threadpool_info()
        return {info["num_threads"] for info in found if info["user_api"] == "blas"}

    def loss(w):
        return jnp.linalg.cholesky(jnp.diag(1 + w**2)).sum()

    during, problem = set(), nmjax.Problem(loss, None, goal=0, max_evals=1)
    monkeypatch.setattr(batch, "pool_devices", lambda: jax.devices("cpu")[:1] * 2)
    monkeypatch.setattr(scheduler, "_run_block", lambda *_: during.update(count_threads()) or 1 / 0)
    loss(jnp.ones(2))  # loads LAPACK
    with threadpoolctl.threadpool_limits(2, "blas"):
        with pytest.raises(ZeroDivisionError):
            nmjax.run_trials(problem, nmjax.bp(0.1), starts=np.ones((200, 2)))
        assert (during, count_threads()) == ({1}, {2})
