import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special

import nmjax
from tests.helpers import bowl

pytestmark = pytest.mark.usefixtures("x64")


def follow(opt, gradient, params, updates):
    """The plain Optax loop, with neither `params` nor `value_fn`."""

    def step(_, carry):
        params, state = carry
        updates, state = opt.update(gradient(params), state)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, updates, step, (params, opt.init(params)))[0]


@pytest.mark.parametrize(("step", "substeps"), [(12.0, 4), (1.0, 1), (3.0, 7)])
def test_each_step_multiplies_a_mode_by_the_chebyshev_polynomial(step, substeps):
    h = step / substeps
    curvatures = np.linspace(0.01, 3.9, 12) / h**2
    factor = scipy.special.eval_chebyt(substeps, 1 - h**2 * curvatures / 2)
    opt = nmjax.stoermer(step, substeps)
    stepped = follow(opt, lambda w: curvatures * w, jnp.ones(12), 3 * substeps)
    np.testing.assert_allclose(stepped, factor**3, atol=1e-13)

    # The last two points are substeps, which are never a result.
    budget = 3 * substeps + min(substeps, 3)
    result = nmjax.minimize(lambda w: curvatures @ w**2 / 2, jnp.ones(12), opt, max_evals=budget)
    np.testing.assert_allclose(result.params, factor**3, atol=1e-13)
    assert (result.num_steps, result.num_grads) == (3, budget)


def test_many_substeps_solve_the_equation_of_motion():
    def motion(_, state):
        return [*state[2:], *-scipy.optimize.rosen_der(state[:2])]

    exact = scipy.integrate.solve_ivp(motion, (0, 0.5), [-1.2, 1, 0, 0], rtol=1e-10, atol=1e-12)
    gradient = jax.grad(lambda w: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2)
    ours = follow(nmjax.stoermer(0.5, 20_000), gradient, jnp.array([-1.2, 1.0]), 20_000)
    np.testing.assert_allclose(ours, exact.y[:2, -1], atol=1e-5)


def test_a_step_that_is_far_too_long_is_reported():
    result = nmjax.minimize(bowl, jnp.zeros(3), nmjax.stoermer())
    assert (result.status, result.value) == (nmjax.Status.NON_FINITE, bowl(jnp.zeros(3)))


def test_mixed_dtypes_are_kept():
    params = {"a": jnp.ones(2, np.float32), "b": jnp.ones(2, np.float64)}
    opt = nmjax.stoermer(1.0)
    updates, _ = opt.update(params, opt.init(params))
    assert (updates["a"].dtype, updates["b"].dtype) == (np.float32, np.float64)
