import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

import nmjax

pytestmark = pytest.mark.usefixtures("x64", "strict")

NUMPY_ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": scipy.special.expit,
    "linear": lambda z: z,
    jax.nn.relu: lambda z: np.maximum(z, 0),
    jax.nn.softmax: lambda z: scipy.special.softmax(z, axis=-1),
}


def numpy_forward(params, x, activation, output):
    for weights, bias in params[:-1]:
        x = NUMPY_ACTIVATIONS[activation](x @ weights + bias)
    return NUMPY_ACTIVATIONS[output](x @ params[-1][0] + params[-1][1])


def first_start(problem):
    return jax.tree.map(lambda leaf: leaf[0], nmjax.draw_starts(problem, 1))


@pytest.mark.parametrize("seed", range(12))
def test_squared_losses_of_random_networks(seed):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs, *hidden = rng.integers(1, 7, 3 + seed % 4)
    activation, output = (list(NUMPY_ACTIVATIONS)[i] for i in rng.integers(0, 5, 2))
    x, y = rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs))
    settings = {"activation": activation, "output": output, "standardize": False}
    for loss, reduce in [("sse", np.sum), ("mse", np.mean)]:
        problem = nmjax.mlp_problem(x, y, hidden, loss=loss, **settings)
        params = first_start(problem)
        expected = numpy_forward(params, x, activation, output)
        np.testing.assert_allclose(problem.predict(params, x), expected, atol=1e-12)
        assert problem.loss(params, x, y) == pytest.approx(reduce((expected - y) ** 2), rel=1e-12)


@pytest.mark.parametrize(("columns", "output"), [(3, "linear"), (3, "logistic"), (1, "linear")])
def test_cross_entropy(columns, output):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(10, 2)), rng.dirichlet(np.ones(3), 10)[:, :columns]
    problem = nmjax.mlp_problem(x, y, 4, loss="cross_entropy", output=output, standardize=False)
    params = first_start(problem)
    if (columns, output) == (3, "linear"):
        p = numpy_forward(params, x, "tanh", jax.nn.softmax)
        expected = -np.mean(np.sum(y * np.log(p), axis=1))
    else:
        p = numpy_forward(params, x, "tanh", "logistic")
        expected = -np.mean(y * np.log(p) + (1 - y) * np.log1p(-p))
    np.testing.assert_allclose(problem.predict(params, x), p, rtol=1e-12)
    assert problem.loss(params, x, y) == pytest.approx(expected, rel=1e-12)
    assert np.isfinite(problem.loss(jax.tree.map(lambda leaf: 1e6 * leaf, params), x, y))


@pytest.mark.parametrize(("activation", "gain"), [("tanh", 0.7), ("logistic", 2.8)])
def test_nguyen_widrow_in_each_layers_own_range(activation, gain):
    x = np.array([[10.0, -3.0, 7.0], [20.0, 1.0, 7.0]])  # the last input is constant
    problem = nmjax.mlp_problem(x, [0, 1], (5, 4), activation=activation, standardize=False)
    *hidden, output = nmjax.draw_starts(problem, 500)
    middle, half = (0.0, 1.0) if activation == "tanh" else (0.5, 0.5)
    ranges = [([15, -1, 7], [5, 2, 1]), ([middle] * 5, [half] * 5)]
    for (weights, bias), (centre, radius) in zip(hidden, ranges, strict=True):
        _, fan_in, units = weights.shape
        length = gain * units ** (1 / fan_in)
        np.testing.assert_allclose(np.linalg.norm(weights * np.c_[radius], axis=1), length)
        assert_uniform((bias + np.array(centre) @ weights) / length)
    assert_uniform(output[0])


def test_uniform_starts():
    problem = nmjax.mlp_problem(np.eye(3), np.eye(3), init="uniform")
    for leaf in jax.tree.leaves(nmjax.draw_starts(problem, 300)):
        assert_uniform(leaf)


def assert_uniform(draws):
    assert scipy.stats.kstest(draws.ravel(), "uniform", (-1, 2)).pvalue > 1e-3
