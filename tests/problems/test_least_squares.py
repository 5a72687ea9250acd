"""Published figures come through the sources that docs/problems.md names."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import nmjax
from nmjax.problems import MGH_NAMES, mgh

# The function, its size, the factor, and the loss at that start.
START_VALUES = [
    # Moré and Wild's benchmark.
    (1, 2, 1, 24.2),
    (1, 2, 10, 1.795769e6),
    (2, 2, 1, 400.5),
    (6, 2, 1, 4171.306),
    (7, 3, 1, 2500),
    (7, 3, 10, 10600),
    (8, 3, 1, 41.68170),
    (10, 3, 1, 1.693608e9),
    (12, 3, 1, 1031.154),
    (13, 4, 1, 215),
    (15, 4, 1, 5.313172e-3),
    (16, 4, 1, 7.926693e6),
    (19, 11, 1, 2.093420),
    (20, 6, 0.5, 16.43083),
    (20, 6, 5, 2.323367e6),
    (27, 10, 1, 273.2480),
    (35, 8, 1, 3.861770e-2),
    # Gonum's tests.
    (3, 2, 1, 1.135261717),
    (4, 2, 1, 999998000003),
    (5, 2, 1, 14.203125),
    (9, 3, 1, 3.888106991e-6),
    (11, 3, 1, 12.11070583),
    (14, 4, 1, 19192),
    (18, 6, 1, 0.7790700757),
    (20, 6, 1, 30),
    (23, 10, 1, 148032.56535),
    (24, 10, 1, 162.6527766),
    (25, 4, 1, 3222.1875),
    (26, 10, 1, 7.075759466e-3),
    # By hand.
    (21, 10, 1, 5 * 24.2),
    (22, 12, 1, 3 * 215),
    (30, 10, 1, 2**2 + 8 + 3**2),
    (31, 10, 1, 10 * 6**2),
    (32, 10, 1, 10 + 10 * 2**2),
]

# The paper's six digits, where the minima are other than a lone zero.
MINIMA = {
    (2, 2): (0, 48.9842),
    (6, 2): (124.362,),
    (8, 3): (8.21487e-3, 17.4286),
    (9, 3): (1.12793e-8,),
    (10, 3): (87.9458,),
    (15, 4): (3.07505e-4, 1.02734e-3),
    (16, 4): (85822.2,),
    (17, 5): (5.46489e-5,),
    (18, 6): (0, 5.65565e-3),
    (19, 11): (4.01377e-2,),
    (20, 6): (2.28767e-3,),
    (20, 9): (1.39976e-6,),
    (20, 12): (4.72238e-10,),
    (23, 4): (2.24997e-5,),
    (23, 10): (7.08765e-5,),
    (24, 4): (9.37629e-6,),
    (24, 10): (2.93660e-4,),
    (26, 10): (0, 2.79506e-5),
    (27, 10): (0, 1),
    (32, 10): (10,),
    (33, 10): (4.63415,),
    (34, 10): (6.13514,),
    (35, 8): (3.51687e-3,),
    (35, 9): (0,),
    (35, 10): (4.77271e-3, 6.50395e-3),
    (35, 11): (2.79976e-3,),
}
DEFAULTS = {(number, len(mgh(number).start)): (0,) for number in range(1, 36)}

# Starts for the minima that the standard start does not lead to, by function, size and rank.
DETOURS = {
    (2, 2, 0): [6, 3],
    (8, 3, 1): [1, -1e12, -1e12],
    (15, 4, 1): [1e11, -14, -2e12, -1e12],
    (18, 6, 0): [1, 9, 1, 4, 5, 2],
    (26, 10, 0): [0.043, 0.044, 0.045, 0.046, 0.048, 0.049, 0.051, 0.195, 0.165, 0.06],
    (27, 10, 1): [0] * 9 + [11],
    (35, 10, 0): [0.07, 0.17, 0.29, 0.36, 0.47, 0.61, 0.62, 0.8, 0.84, 0.97],
    (35, 10, 1): [0.06, 0.167, 0.239, 0.3989, 0.3989, 0.6011, 0.6011, 0.761, 0.833, 0.94],
}

# A saddle, which is a minimum only while two of Biggs's terms stay equal, as they are at the start.
TIES = {(18, 6, 1): [0, 1, 2, 3, 0, 2]}


@functools.cache
def compiled_residuals(number):
    return jax.jit(mgh(number).loss.residuals)


def loss_at(number, x):
    return np.sum(np.square(np.asarray(compiled_residuals(number)(np.array(x, float)))))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("number", "size", "factor", "value"), START_VALUES)
def test_the_loss_at_the_start(number, size, factor, value):
    start = mgh(number, size=size, factor=factor).start
    assert loss_at(number, start) == pytest.approx(value, rel=5e-7, abs=0)


@pytest.mark.usefixtures("x64")
def test_osborne_1_at_the_start_of_more_and_wild():
    assert loss_at(17, np.abs(mgh(17).start)) == pytest.approx(16.17411)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("number", "size"), DEFAULTS | MINIMA)
def test_scipy_reaches_each_published_minimum(number, size):
    problem = mgh(number, size=size)
    assert problem.minima == pytest.approx((DEFAULTS | MINIMA)[number, size], rel=1e-5, abs=0)
    for rank, minimum in enumerate(problem.minima):
        tied = TIES.get((number, size, rank), slice(None))
        found = scipy.optimize.least_squares(
            lambda x, tied=tied: np.asarray(compiled_residuals(number)(x[tied])),
            DETOURS.get((number, size, rank), problem.start),
            jac="3-point",
            **dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15),
            max_nfev=2000,
        )
        assert 2 * found.cost == pytest.approx(minimum, rel=1e-8, abs=1e-17)


def by_the_definition(number, x):
    """One term at a time, numbered from 1, for functions that a zero minimum does not pin down."""
    n = len(x)
    h, indices, x = 1 / (n + 1), range(1, n + 1), [0, *x, 0]
    cube = [(x[j] + j * h + 1) ** 3 for j in range(n + 1)]
    for i in indices:
        kernel = {j: min(i, j) * h * (1 - max(i, j) * h) for j in indices}
        band = [j for j in indices if j != i and i - 5 <= j <= i + 1]
        yield {
            28: 2 * x[i] - x[i - 1] - x[i + 1] + h**2 * cube[i] / 2,
            29: x[i] + h * sum(kernel[j] * cube[j] for j in indices) / 2,
            30: (3 - 2 * x[i]) * x[i] - x[i - 1] - 2 * x[i + 1] + 1,
            31: x[i] * (2 + 5 * x[i] ** 2) + 1 - sum(x[j] * (1 + x[j]) for j in band),
            32: x[i] - sum(x) / n - 1,
            33: i * sum(j * x[j] for j in indices) - 1,
            34: (i - 1) * sum(j * x[j] for j in range(2, n)) - 1,
        }[number]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("number", range(28, 35))
def test_vectorised_sums_match_their_definitions(number):
    x = np.random.default_rng(0).normal(size=10)
    expected = list(by_the_definition(number, x))
    np.testing.assert_allclose(compiled_residuals(number)(x)[:10], expected, rtol=1e-12)


@pytest.mark.usefixtures("x64")
def test_the_helix_is_continuous_across_its_start():
    assert loss_at(7, [-1, -1e-9, 1]) == pytest.approx(loss_at(7, [-1, 1e-9, 1]))


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("name", MGH_NAMES)
def test_each_precision_is_kept_and_gradients_are_finite(name):
    problem = mgh(name)
    evaluate = jax.jit(jax.value_and_grad(problem.loss))
    for factor in (1, 10):
        value, grad = evaluate(mgh(name, factor=factor).start)
        assert value.dtype == np.float32
        assert np.isfinite([value, *np.asarray(grad)]).all()
    with jax.enable_x64():
        for dtype in (np.float32, np.float64):
            start = problem.start.astype(dtype)
            assert jax.eval_shape(problem.loss.residuals, start).dtype == dtype


@pytest.mark.parametrize("spread", [0, 0.1])
def test_starts_follow_the_precision_at_run_time(spread):
    problem = mgh("meyer", spread=spread)
    assert nmjax.draw_starts(problem, 2).dtype == np.float32
    with jax.enable_x64():
        assert nmjax.draw_starts(problem, 2).dtype == np.float64


def test_starts_scatter_only_when_asked_to():
    assert (nmjax.draw_starts(mgh("box_3d", factor=10), 3) == [0, 100, 200]).all()
    moves = nmjax.draw_starts(mgh("box_3d", factor=10, spread=0.1), 500) - [0, 100, 200]
    np.testing.assert_allclose(moves.max(axis=0), [0.1, 10, 20], rtol=0.05)
    np.testing.assert_allclose(moves.min(axis=0), [-0.1, -10, -20], rtol=0.05)


def test_a_goal_is_above_the_global_minimum():
    assert mgh("bard").goal is None
    problem = mgh("bard", spread=0.1, tolerance=1e-4)
    assert problem.goal == pytest.approx(8.31488e-3, rel=1e-5)
    assert nmjax.run_trials(problem, nmjax.scg(), trials=4).success.all()


def test_whole_numbers_do_not_truncate_the_data():
    assert mgh("bard").loss(jnp.ones(3, int)) == pytest.approx(41.68170)


@pytest.mark.usefixtures("x64")
def test_a_million_variables():
    problem = mgh("extended_rosenbrock", size=10**6)
    assert loss_at(21, problem.start) == pytest.approx(12.1e6)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("rosenbrok", {}, "`function` must be one of 'rosenbrock'"),
        (0, {}, "`function` must be a whole number from 1 to 35"),
        (36, {}, "`function` must be a whole number from 1 to 35"),
        ("wood", {"size": 8}, "`size` must be 4 for wood"),
        ("watson", {"size": 32}, "`size` must be from 2 to 31 for watson"),
        (22, {"size": 6}, "`size` must be a multiple of 4 for extended_powell_singular"),
        (34, {"size": 2}, "`size` must be at least 3"),
        (21, {"size": 2.5}, "`size` must be a whole number"),
        (1, {"factor": np.nan}, "`factor`"),
        (1, {"spread": -1}, "`spread`"),
        (1, {"tolerance": 0}, "`tolerance`"),
        (23, {"size": 7, "tolerance": 1e-3}, "penalty_1 has none at size 7"),
    ],
)
def test_bad_arguments(function, options, message):
    with pytest.raises(ValueError, match=message):
        mgh(function, **options)
