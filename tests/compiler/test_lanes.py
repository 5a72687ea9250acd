import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmjax.compiler.layout import Layout
from nmjax.compiler.staging import stage
from nmjax.compiler.tuned.lanes import map_lanes
from nmjax.compiler.tuned.options import compiler_options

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


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_jax_vmap(name, is_last):
    def with_gradient(w):
        output, pullback = jax.vjp(FUNCTIONS[name], w)
        return output, pullback(jnp.cos(output))

    assert_agrees(
        Layout(6, is_last, True), with_gradient, np.random.default_rng(1).normal(size=(6, 6, 6))
    )


def assert_agrees(layout, function, *lanes):
    examples = (np.take(array, 0, layout.axis) for array in lanes)
    options = compiler_options(jax.default_backend(), layout, hides_long_sum=False)
    mapped = jax.jit(functools.partial(map_lanes, layout), compiler_options=options)
    actual = mapped(stage(function, (), *examples), *lanes)
    expected = jax.jit(jax.vmap(function, layout.axis, layout.axis))(*lanes)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", range(24))
def test_random_products_agree_with_jax_vmap(seed):
    """Any axes may be summed or batched, in any order, and either side may be shared data."""
    rng = np.random.default_rng(seed)
    layout = Layout(3, is_last=seed % 2 == 0, is_cpu=seed % 8 < 6)
    sizes = dict(
        zip("bklmno", [2, *rng.choice([5, 19, 37], 3), *rng.choice([1, 3], 2)], strict=True)
    )
    common = [*rng.choice(["", "", "b"]), *rng.choice(["k", "k", "ko", ""])]
    left, right = (
        list(rng.permutation([*common, *rng.choice(own)])) for own in (["l", "ln"], ["m", "m", ""])
    )
    summed, batch = (
        [[side.index(a) for a in axes if a in side] for side in (left, right)]
        for axes in ("ko", "b")
    )
    a, b = (rng.normal(size=layout.shape([sizes[axis] for axis in side])) for side in (left, right))
    data_a, data_b = (np.take(array, 0, layout.axis) for array in (a, b))

    def products(a, b):
        return [
            jax.lax.dot_general(*pair, (summed, batch))
            for pair in [(a, b), (data_a, b), (a, data_b)]
        ]

    assert_agrees(layout, products, a, b)


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize(
    "shape", [(13,), (211, 3), (2, 97, 5), (4, 5, 1), (3, 40), (0, 20), (2, 2501), (30, 100)]
)
def test_long_reductions_agree_with_jax_vmap(shape, is_last):
    def reductions(w):
        extremes = [w.max(initial=-9), w.min(0, initial=9)]
        return [w.sum(), w.sum(0), w.sum(-1), (w > 0).sum(), *extremes]

    layout = Layout(3, is_last, True)
    assert_agrees(layout, reductions, np.random.default_rng(2).normal(size=layout.shape(shape)))


@pytest.mark.parametrize("is_last", [True, False])
def test_a_row_is_written_where_lax_would_write_it(is_last):
    layout, rng = Layout(4, is_last, True), np.random.default_rng(3)
    rows, row = (rng.normal(size=layout.shape(shape)) for shape in [(5, 2, 3), (2, 3)])
    write = functools.partial(jax.lax.dynamic_update_index_in_dim, axis=0)
    assert_agrees(layout, write, rows, row, np.array([0, 3, 7, -2]))


@pytest.mark.parametrize("signs", [[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0]])
def test_a_branch_may_be_taken_by_all_lanes_or_some_or_none(signs):
    def branching(w):
        return jax.lax.cond(w > 0, lambda: (w * DATA, 1), lambda: (w + DATA, 2))

    assert_agrees(Layout(2, True, True), branching, np.array(signs))


def test_half_precision_terms_are_summed_in_single_precision():
    def totals(w):
        return w @ jnp.abs(w), jnp.sum(jnp.repeat(w, 300))

    lanes = np.float16([[300, 300], [-300, -300]])
    product, total = map_lanes(Layout(2, True, True), stage(totals, (), lanes[:, 0]), lanes)
    np.testing.assert_array_equal([product, total], np.zeros((2, 2), np.float16), strict=True)


def test_a_repeat_is_computed_once_but_near_repeats_are_told_apart():
    def repeats(w):
        twice = [jnp.tanh(w * w.sum()) for _ in range(2)]
        return twice, [1 / (w * zero) for zero in (0.0, -0.0)], w.sum(0), w.sum(1), w**2, w**3

    layout, lanes = Layout(2, True, True), np.random.default_rng(4).normal(size=(3, 3, 2))
    assert_agrees(layout, repeats, lanes)
    jitted = jax.jit(map_lanes, static_argnums=0)
    lowered = jitted.lower(layout, stage(repeats, (), lanes[..., 0]), lanes)
    assert lowered.as_text().count("stablehlo.tanh") == 1
