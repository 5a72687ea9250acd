import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax
from nmjax.trials import host
from nmjax.trials.plan import make_plan


def test_a_pool_fits_in_memory_and_takes_one_block_if_it_can():
    for trials, weights, ratio in itertools.product(
        (1, 1000, 1025, 10**6, 10**8), (1, 46, 10**4, 10**8), (1, 100)
    ):
        plan = make_plan("gpu", trials, weights, ratio * weights)
        assert 1 <= plan.lanes <= plan.capacity
        assert plan.lanes == 1 or plan.lanes * ratio * weights <= 2**27
        assert plan.capacity == 1 or plan.capacity * weights <= 2**25
        assert plan.capacity >= trials or 2 * plan.capacity * weights > 2**25


@pytest.mark.parametrize("lanes_last", [True, False])
def test_products_in_a_users_loss_get_full_precision(lanes_last, monkeypatch):
    plan = make_plan("gpu", trials=2, num_weights=40, size=50)._replace(lanes_last=lanes_last)
    monkeypatch.setattr(host, "make_plan", lambda *_: plan)
    texts, compile_ = [], jax.stages.Lowered.compile

    def spy(lowered):
        texts.append(lowered.as_text())
        return compile_(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", spy)
    x = np.ones((50, 40), np.float32)
    problem = nmjax.Problem(lambda w: jnp.sum(jnp.tanh(x @ w)), None, max_evals=1)
    nmjax.run_trials(problem, starts=x[:2])
    assert texts[-1].count("stablehlo.dot_general") == texts[-1].count("[HIGHEST, HIGHEST]") > 0


def test_minimize_gives_full_precision_unless_told_otherwise():
    x = np.ones((50, 40), np.float32)

    def loss(w):
        return jnp.sum(jnp.tanh(x @ w))

    def lowered():
        return jax.jit(lambda w: nmjax.minimize(loss, w, nmjax.nmbbp())).lower(x[0])

    text = lowered().as_text()
    assert text.count("stablehlo.dot_general") == text.count("[HIGHEST, HIGHEST]") > 0
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in lowered().as_text()
