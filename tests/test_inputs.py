"""Data is used as it was given, or refused by name."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import nmjax
from nmjax.core import inputs

MINUTE = 1.7e9 + np.arange(60.0)
NOISE = np.random.default_rng(0).normal(size=(60, 3))
WHOLE, TABLE = MINUTE.astype(np.int64), np.column_stack([NOISE, MINUTE])
FRAME = pd.DataFrame({"t": MINUTE, "count": 10**8 * np.arange(60), "y": NOISE[:, 0]})
MASKED = np.ma.masked_equal([1.0, 2.0, 3.0, -9999.0], -9999.0)


def distance(w, data):
    return jnp.mean((w - jnp.asarray(data)) ** 2)


def by_minimize(loss, *args):
    return nmjax.minimize(loss, 0.0, nmjax.nmbbp(), args=args).params


def by_run_trials(loss, *args):
    problem = nmjax.Problem(loss, jax.random.normal, args)
    return nmjax.run_trials(problem, nmjax.nmbbp(), trials=2).best.params


def by_trial(loss, data):
    return by_run_trials(loss, nmjax.per_trial(np.stack([data] * 2)))


RUINED = {
    "large integers": (np.array([3_000_000_000, 3_200_000_000]), "int32"),
    "large unsigned integers": (np.array([1, 2**40], np.uint64), "uint32"),
    "a minute of Unix times": (MINUTE, "vary by only 59 near"),
    "a minute of whole Unix times": (MINUTE.astype(np.int64), "vary by only 59 near"),
    "a day of them, by the second": (1.7e9 + np.arange(86400.0), "vary by only"),
    "and backwards": (1.7e9 - np.arange(86400.0), "vary by only"),
    "shuffled, with a gap": (np.append(MINUTE[::-1], np.nan), "vary by only"),
    "in a column": (np.column_stack([NOISE, MINUTE]), "vary by only 59 near"),
    "in a row": (np.stack([MINUTE, NOISE[:, 0]]), "vary by only 59 near"),
    "in a frame": (pd.DataFrame({"t": MINUTE, "flag": MINUTE > 0}), "vary by only 59 near"),
    "imaginary": (1j * MINUTE, "vary by only 59 near"),
    "huge": (np.array([1.0, 1e39]), "infinite in float32"),
    "tiny": (1e-50 * NOISE, "zero in float32"),
}


@pytest.mark.parametrize("solve", [by_minimize, by_run_trials, by_trial])
@pytest.mark.parametrize("name", RUINED)
def test_data_that_32_bits_would_ruin_is_refused(name, solve, compiles_nothing):
    data, cause = RUINED[name]
    with compiles_nothing(), pytest.raises(ValueError, match=rf"`args\[0\]`.*{cause}.*enable_x64"):
        solve(distance, data)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["large integers", "a minute of Unix times"])
def test_64_bit_mode_is_a_way_out(name):
    data, _ = RUINED[name]
    assert by_minimize(distance, data) == pytest.approx(data.mean(), rel=1e-9)


def test_ordinary_data_is_not_refused():
    rng, grid = np.random.default_rng(1), np.linspace(-8, 8, 41)
    for data in [
        rng.normal(size=(100_000, 2)),  # some rows hold two numbers that are nearly equal
        np.sort(rng.normal(300, 5, 10_000)),
        10 + np.exp(-(grid**2) - grid[:, None] ** 2),  # an image with flat edges
        1 + np.exp(-np.outer(np.linspace(1, 3, 20), np.arange(30))),  # curves that level off
        1 - np.exp(-np.linspace(0, 35, 100)),
        np.exp(-(np.linspace(-30, 30, 50) ** 2)),  # with tails below float32's range
        np.diff(np.linspace(0, 100, 1001)),  # constant, but for rounding
        np.diff(np.round(np.arange(100) / 60, 9)),
        np.sort(rng.uniform(290, 300, 10**6)),
        np.array([[486.135, 486.133], [656.279, 656.281], [434.047, 434.046]]),  # measured twice
        1 - np.exp(-np.outer([0, 1, 2, 4, 16], np.linspace(0.9, 1.1, 12))),
        2000 + np.arange(300) / 12,
        1.7e9 + np.linspace(0, 3e7, 365),
        16_000_000 + np.arange(3.0),  # which float32 holds exactly
        np.array([np.inf, np.nan, 0]),
        np.zeros((0, 3)),
        1.7e9 + 0.5,
        np.array([0, 2**31 - 1]),
    ]:
        inputs.check_data("args", (data,))


def test_whole_times_may_be_subtracted_before_they_become_floats():
    assert by_minimize(lambda w, t: distance(w, t - t[0]), MINUTE.astype(int)) == pytest.approx(
        29.5
    )


class Holder(eqx.Module):
    data: np.ndarray

    def __call__(self, w):
        return distance(w, self.data)


def reads_a_global(w):
    return distance(w, MINUTE)


@pytest.mark.parametrize(
    ("loss", "args", "name"),
    [
        (distance, (MINUTE.tolist(),), r"args\[0\]"),
        (lambda w, x, table: distance(w, table["t"]), (1.0, {"t": MINUTE}), r"args\[1\]\['t'\]"),
        (reads_a_global, (), "MINUTE"),
        (jax.jit(reads_a_global), (), "MINUTE"),
        (lambda w: jax.lax.map(lambda x: distance(x, MINUTE), w[None])[0], (), "MINUTE"),
        (lambda w: distance(w, FRAME["t"]), (), r"FRAME\['t'\]"),
        (lambda w: distance(w, FRAME["count"]), (), r"FRAME\['count'\]"),
        (lambda w: distance(w, TABLE[:, -1]), (), "TABLE"),
        (lambda w, t: distance(w, jnp.array(t, float)), (WHOLE.tolist(),), r"args\[0\]"),
        (lambda w, t: distance(w, jnp.where(t > 0, t + 3600, 0)), (WHOLE,), r"args\[0\]"),
        (Holder(MINUTE), (), r"loss\.data"),
        (lambda w: 2 * reads_a_global(w), (), "MINUTE"),
        (nmjax.SumOfSquares(lambda w: w - MINUTE), (), "MINUTE"),
        (lambda w, times=MINUTE: distance(w, times), (), "times"),
        (functools.partial(distance, data=np.array([3 * 10**9])), (), r"loss.keywords\['data'\]"),
    ],
)
def test_the_refusal_names_the_data_wherever_it_is(loss, args, name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        by_minimize(loss, *args)


def test_a_sound_column_of_a_global_table_is_not_refused():
    for loss in (lambda w: distance(w, FRAME["y"])), (lambda w: distance(w, TABLE[:, 0])):
        assert by_minimize(loss) == pytest.approx(NOISE[:, 0].mean(), abs=1e-5)


def test_a_global_that_numpy_centres_first_is_not_refused():
    assert by_minimize(lambda w: distance(w, MINUTE - MINUTE[0])) == pytest.approx(29.5)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: by_minimize(distance, MASKED), r"args\[0\]"),
        (lambda: by_run_trials(distance, [MASKED]), r"args\[0\]\[0\]"),
        (lambda: by_minimize(Holder(MASKED)), r"loss\.data"),
        (lambda: nmjax.per_trial([MASKED, MASKED]), r"rows\[0\]"),
        (lambda: nmjax.minimize(jnp.sum, {"w": MASKED}), r"params\['w'\]"),
        (lambda: nmjax.minimize(jnp.sum, np.ones(4), bounds=(MASKED, None)), r"bounds\[0\]"),
        (lambda: nmjax.run_trials(nmjax.Problem(jnp.sum, None), starts=MASKED), "starts"),
    ],
)
def test_masked_entries_are_refused(call, name):
    with pytest.raises(ValueError, match=f"`{name}` has masked entries"):
        call()


@pytest.mark.parametrize(
    "data", [pd.Series([1, None], dtype="boolean"), np.array(["2027-01-04"], "datetime64[s]")]
)
def test_what_is_not_a_number_is_refused(data):
    with pytest.raises(TypeError, match=r"`args\[0\]` must hold numbers"):
        by_minimize(distance, data)


@pytest.mark.parametrize("solve", [by_minimize, by_run_trials, by_trial])
def test_other_forms_of_an_array_give_the_same_result(solve):
    clean = np.array([1.0, 2.0, 6.0])
    forms = [clean.astype(kind) for kind in (">f8", ">f4", np.longdouble, object)]
    for data in [*forms, np.ma.array(clean), pd.Series(clean, dtype="Float64")]:
        assert solve(distance, data) == solve(distance, clean) == pytest.approx(3)


def test_a_start_may_be_whole_numbers_or_big_endian():
    def loss(params):
        return (params["a"] - 1.5) ** 2 + jnp.sum((jnp.asarray(params["b"]) - 0.5) ** 2)

    def solve(start):
        return nmjax.minimize(loss, start, nmjax.nmbbp()).params

    for found in [
        solve({"a": 0, "b": [1, 2.0]}),
        jax.jit(solve)({"a": 0, "b": [1, 2]}),
        solve({"a": 0, "b": np.ones(2, ">f8")}),
        nmjax.run_trials(nmjax.Problem(loss, lambda key: {"a": 0, "b": 1}), trials=1).params,
        nmjax.run_trials(nmjax.Problem(loss, None), starts=dict.fromkeys("ab", np.ones(1, ">f4")))[
            0
        ].params,
    ]:
        np.testing.assert_allclose(found["a"], 1.5, atol=1e-4)
        np.testing.assert_allclose(found["b"], 0.5, atol=1e-4)


def test_a_whole_number_in_a_module_is_not_trained():
    class Power(eqx.Module):
        scale: float
        exponent: int

    with pytest.raises(TypeError, match=r"`params\.exponent` is int"):
        nmjax.minimize(lambda model: model.scale**model.exponent, Power(1.0, 2))
