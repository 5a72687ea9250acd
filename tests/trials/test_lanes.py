import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmjax.staging import stage
from nmjax.trials.lanes import largest_lane, vmap_lanes_last

pytestmark = pytest.mark.usefixtures("x64")

DATA = np.random.default_rng(0).normal(size=(6, 6))

# Each takes a 6 by 6 matrix, so that mixing up axes gives a wrong answer and not an error.
FUNCTIONS = {
    "broadcasting": lambda w: w * w[0, 0] + w[:1] / (2 + w[:, :1] ** 2) - DATA[0],
    "selection": lambda w: jnp.where(w[0, 0] > 0, jnp.clip(w, -1, w[1, 1] ** 2), 2.0**w.T),
    "powers": lambda w: jnp.abs(w) ** 1.5 + jnp.power(w, jnp.arange(6)) + jnp.arctan2(w, 2.0),
    "shapes": lambda w: jnp.concatenate([w.reshape(4, 9), DATA.reshape(4, 9)], 1)[None].squeeze(0),
    "data times weights": lambda w: jnp.tanh(DATA @ w) + jnp.sin(w @ DATA) + DATA[0] @ w.T,
    "weights times weights": lambda w: jnp.tanh(w @ w.T @ w[0]) + w[1] @ w[2],
    "short products": lambda w: w[:, :2] @ DATA[:2] + jnp.outer(w[0], DATA[1]),
    "batched products": lambda w: jnp.einsum("abc,acd->adb", *[w.reshape(4, 3, 3)] * 2),
    "two sums": lambda w: jnp.einsum("abc,dba->cd", w.reshape(2, 3, 6), DATA.reshape(6, 3, 2)),
    "reductions": lambda w: jax.nn.softmax(w, 0).cumsum(1) + w.max(1) + jnp.sort(w)[w[0].argmax()],
    "custom derivatives": lambda w: jax.nn.relu(w) + jax.nn.softplus(w),
    "indexing": lambda w: jnp.pad(w.at[np.array([0, 2])].add(w[1])[::-1], 1),
    "scan": lambda w: jax.lax.scan(lambda h, row: (jnp.tanh(h + row), h), w[0], w)[1],
    "cond": lambda w: jax.lax.cond(w[0, 0] > 0, jnp.sin, jnp.cos, w),
    "remat": jax.checkpoint(lambda w: jnp.sin(w) @ w),
    "linear algebra": lambda w: jnp.linalg.solve(w @ w.T + np.eye(6), DATA),
    "complex": lambda w: jnp.abs(jnp.fft.fft(w) * (w[0, 0] + 1j)),
    "random": lambda w: w * jax.random.normal(jax.random.key((9 * w[0, 0]).astype(int)), (6,)),
    "boolean products": lambda w: w * ((DATA > 0) @ (w > 0)),
    "integer products": lambda w: w * ((w > 0).astype(np.int8) @ (w < 0).astype(np.int8)),
    "constant": lambda w: jnp.asarray(DATA),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_jax_vmap(name):
    def with_gradient(w):
        output, pullback = jax.vjp(FUNCTIONS[name], w)
        return output, pullback(jnp.cos(output))

    lanes = np.random.default_rng(1).normal(size=(6, 6, 6))
    actual = vmap_lanes_last(stage(with_gradient, (), lanes[..., 0]), lanes)
    expected = jax.jit(jax.vmap(with_gradient, in_axes=-1, out_axes=-1))(lanes)
    chex.assert_trees_all_equal_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-9, atol=1e-12)


def test_arrays_inside_loops_count_towards_the_size():
    def loop(w):
        return jax.lax.fori_loop(0, 3, lambda _, w: jnp.sin(w * np.ones(5000)).mean(), w)

    assert largest_lane(stage(loop, (), DATA[0, 0]), DATA[0, 0]) == 5000
