import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax
from nmjax.compiler.jaxprs import equations
from nmjax.core.space import space_of
from nmjax.solve.traced_problem import TracedProblem

pytestmark = pytest.mark.usefixtures("x64")


def stage(loss, params, *args, bounds=None):
    traced = TracedProblem(nmjax.Problem(loss, None, args, bounds=bounds), None, space_of(params))
    return traced.solver(nmjax.levenberg_marquardt().rule).objective


def largest_array(objective):
    eqns = equations(objective.measure.code.jaxpr)
    return max(var.aval.size for eqn in eqns for var in eqn.outvars)


def sine_whose_backward_pass_is(multiply):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), jnp.cos(x)), lambda slope, g: (multiply(slope, g),))
    return sine


def in_a_loop(function, start):
    return jax.lax.while_loop(lambda c: c[0] < 1, lambda c: (1, function(c[1])), (0, start))[1]


SINES = {
    "plain": jnp.sin,
    "forward only": lambda x: in_a_loop(jnp.sin, x),
    "custom_vjp": sine_whose_backward_pass_is(jnp.multiply),
    "backward loop": sine_whose_backward_pass_is(lambda s, g: in_a_loop(lambda g: s * g, g)),
    "backward clipping": sine_whose_backward_pass_is(
        lambda s, g: s * g / jnp.maximum(1, jnp.linalg.norm(g) / 1e6)
    ),
    "backward callback": sine_whose_backward_pass_is(
        lambda s, g: jax.pure_callback(np.multiply, jax.ShapeDtypeStruct(g.shape, g.dtype), s, g)
    ),
}


@pytest.mark.parametrize("shape", [(130, 3), (2, 5)], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", SINES)
def test_the_jacobian_is_the_closed_form_however_the_residuals_are_differentiated(kind, shape):
    rng = np.random.default_rng(0)
    a, w = rng.normal(size=shape), rng.normal(size=shape[1])
    objective = stage(nmjax.SumOfSquares(lambda w: SINES[kind](a @ w)), w)
    value, parts, *_ = jax.jit(lambda w: objective.measure(w, ()))(w)
    np.testing.assert_allclose(parts["jacobian"], np.cos(a @ w)[:, None] * a, atol=1e-12)
    np.testing.assert_allclose(parts["grad"], np.sin(2 * a @ w) @ a, atol=1e-12)
    np.testing.assert_allclose(value, np.sum(np.sin(a @ w) ** 2))


@pytest.mark.parametrize(
    ("kind", "shape"), [("plain", (5000, 3)), ("custom_vjp", (5000, 3)), ("plain", (3, 5000))]
)
def test_the_cheaper_mode_is_taken(kind, shape):
    loss = nmjax.SumOfSquares(lambda w: SINES[kind](jnp.ones(shape) @ w))
    assert largest_array(stage(loss, np.ones(shape[1]))) == 3 * 5000


def beside_jacfwd(problem, bounds=None):
    """An MLP's start, its objective, the measurement there, and the Jacobian that JAX gives."""
    params = jax.jit(lambda: problem.init(jax.random.key(0)))()
    objective = stage(problem.loss, params, *problem.args, bounds=bounds)
    weights = objective.coordinates.weights(params)

    def residuals(weights):
        return problem.loss.residuals(objective.coordinates.params(weights), *problem.args).ravel()

    expected = jax.jit(jax.jacfwd(residuals))(weights) / objective.unit**0.5
    measurement = jax.jit(lambda weights: objective.measure(weights, ()))(weights)
    return params, objective, measurement, expected


@pytest.mark.parametrize("loss", ["sse", "mse"])
def test_an_mlps_jacobian_agrees_with_jacfwd_and_makes_nothing_larger(loss):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)) * [1, 300]
    problem = nmjax.mlp_problem(x, y, hidden=(4, 3), loss=loss)
    params, objective, (value, parts, *_), expected = beside_jacfwd(problem)
    np.testing.assert_allclose(parts["jacobian"], expected, atol=1e-12)
    np.testing.assert_allclose(value, jax.jit(lambda: problem.loss(params, *problem.args))())
    assert largest_array(objective) == expected.size


def test_a_bounded_mlp_keeps_its_fast_jacobian():
    rng = np.random.default_rng(0)
    problem = nmjax.mlp_problem(rng.normal(size=(200, 3)), rng.normal(size=200), hidden=20)
    _, objective, (_, parts, *_), expected = beside_jacfwd(problem, bounds=(-0.7, 2))
    np.testing.assert_allclose(parts["jacobian"][:200], expected, atol=1e-12)
    # Taken weight by weight, it would make an array of patterns by hidden units by weights.
    assert largest_array(objective) == parts["jacobian"].size


@pytest.mark.parametrize(
    ("activation", "is_fast"),
    [(jax.nn.gelu, True), (jax.nn.softmax, True), (lambda z: jnp.tanh(z - z.mean(axis=0)), False)],
    ids=["gelu", "softmax", "centred over the patterns"],
)
def test_an_mlps_jacobian_is_right_for_an_activation_of_the_users(activation, is_fast):
    x = np.random.default_rng(0).normal(size=(30, 2))
    problem = nmjax.mlp_problem(x, x[:, 0] ** 2, hidden=4, activation=activation)
    _, objective, (_, parts, *_), expected = beside_jacfwd(problem)
    np.testing.assert_allclose(parts["jacobian"], expected, atol=1e-12)
    assert (largest_array(objective) == expected.size) == is_fast


def test_the_rows_that_bounds_add_count_towards_the_memory():
    with pytest.raises(ValueError, match="1,000,003 residuals by 1,000,000 weights"):
        stage(nmjax.SumOfSquares(lambda w: w[:3]), np.ones(10**6), bounds=(0, 2))


@pytest.mark.parametrize(
    ("residuals", "message"),
    [
        (
            lambda w: jnp.tile(w, 100),
            r"10,000,000 residuals by 100,000 weights would take 29,802\.3 GiB",
        ),
        (lambda w: (w, w), "one array, not a tuple"),
        (lambda w: w * 1j, "real floating-point"),
        (lambda w: w[:0], "not 0 of"),
    ],
)
def test_bad_residuals_are_named_before_anything_is_compiled(residuals, message, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match=message):
        stage(nmjax.SumOfSquares(residuals), np.ones(100_000))
