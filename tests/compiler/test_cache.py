"""A process survives any number of different losses."""

import gc

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

import nmjax
from nmjax.compiler import cache


def loss_of(target):
    return lambda w: (w - target) ** 2


def init_of(target):
    return lambda key: target * jax.random.normal(key)


METHOD = nmjax.bp(0.5)
WAYS = {
    "minimize": lambda x: nmjax.minimize(loss_of(x), 0.0, METHOD, goal=1e-9).params,
    "vmap": lambda x: jax.vmap(lambda w: nmjax.minimize(loss_of(x), w, METHOD, goal=1e-9).params)(
        jnp.zeros(2)
    ),
    "run_trials": lambda x: (
        nmjax.run_trials(nmjax.Problem(loss_of(x), init_of(x), goal=1e-9), METHOD, trials=1).params
    ),
}


def count_programs():
    gc.collect()
    return len(get_backend().live_executables())


@pytest.mark.parametrize("way", WAYS)
def test_old_programs_are_freed_and_recent_ones_kept(way, monkeypatch, compiles_nothing):
    small = cachetools.LRUCache(2 * cache._LEAST + 1, lambda _: cache._LEAST)  # two programs
    monkeypatch.setattr(cache, "_programs", small)
    counts = []
    for target in 1.0, 2.0, 3.0, 4.0, 5.0:
        np.testing.assert_allclose(WAYS[way](target), target, rtol=1e-5)
        counts.append(count_programs())
    assert counts[-1] <= counts[1]
    with compiles_nothing():
        WAYS[way](5.0)
