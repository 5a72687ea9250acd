import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import nmjax
from nmjax.core.space import space_of
from nmjax.methods import Bfgs, Evaluation, Lbfgs, Secant
from nmjax.methods.directions.damping import INITIAL_SCALE
from nmjax.methods.sizes import initial_sizes
from tests.helpers import optax_step, points_evaluated, rosenbrock

pytestmark = pytest.mark.usefixtures("x64")


def walk(direction, seed, steps, size=7):
    """Take a random share of each proposal on a quadratic. Yield g, s, y and the next proposal."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    hessian = basis * np.logspace(0, 2, size) @ basis.T
    weights, s = rng.choice([-1, 1], size) * rng.uniform(1, 2, size), np.zeros(size)
    space, propose = space_of(weights), jax.jit(direction.propose)
    state = direction.init(jnp.asarray(weights), space)
    for _ in range(steps):
        g, y = hessian @ (weights - 5), hessian @ s
        state, proposal = propose(state, Evaluation(weights, None, g, space), Secant(s, y))
        yield g, s, y, np.asarray(proposal), state
        s = rng.uniform(0.3, 1) * np.asarray(proposal)
        weights = weights + s


@pytest.mark.parametrize("seed", range(3))
def test_undamped_unscaled_bfgs_is_scipys(seed):
    steps = walk(Bfgs(damping=1e-9, self_scaling=False), seed, 10)
    guess = np.asarray(next(steps)[-1].inverse_hessian)
    peer = None
    for g, s, y, proposal, _ in steps:
        if peer is None:
            peer = scipy.optimize.BFGS(init_scale=INITIAL_SCALE * (s @ y) / (y @ guess @ y) * guess)
            peer.initialize(len(g), "inv_hess")
        peer.update(s, y)
        np.testing.assert_allclose(proposal, -peer.dot(g), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("phi", [0.0, 0.5, 1.0])
def test_the_dense_update_is_the_documented_one(phi):
    """Written out with B itself, which the method never forms."""
    steps, was_damped = walk(Bfgs(phi=phi), 0, 12), []
    h = np.asarray(next(steps)[-1].inverse_hessian)
    for k, (g, s, true_y, proposal, _) in enumerate(steps):
        bs = np.linalg.solve(h, s)
        was_damped.append(s @ true_y < 0.6 * s @ bs)
        trust = 0.4 * (s @ bs) / (s @ bs - s @ true_y) if was_damped[-1] else 1
        y = trust * true_y + (1 - trust) * bs
        hy, sy = h @ y, s @ y
        tau = np.clip(s @ bs / sy, 1, 1.3) if k else INITIAL_SCALE * sy / (y @ hy)
        v = s / sy - hy / (y @ hy)
        h = tau * (h - np.outer(hy, hy) / (y @ hy) + phi * (y @ hy) * np.outer(v, v))
        h += np.outer(s, s) / sy
        np.testing.assert_allclose(proposal, -h @ g, rtol=1e-7, atol=1e-10)
    assert 0 < sum(was_damped) < len(was_damped)


@pytest.mark.parametrize("memory", [1, 2, 4])
def test_undamped_plain_lbfgs_is_scipys(memory):
    pairs = []
    for g, s, y, proposal, state in walk(Lbfgs(memory, 1e-9, precondition=False), 1, 11):
        if s.any():
            pairs = [*pairs, (s, y)][-memory:]
            # SciPy starts from the identity, so change to variables in which our diagonal is that.
            root = state.sizes * np.sqrt(INITIAL_SCALE * (s @ y) / np.sum((y * state.sizes) ** 2))
            steps, changes = np.transpose(pairs, (1, 0, 2))
            peer = scipy.optimize.LbfgsInvHessProduct(steps / root, changes * root)
            np.testing.assert_allclose(proposal, -root * peer.matvec(root * g), rtol=1e-7)


def test_the_first_preconditioned_step_moves_every_weight_alike():
    steepness = jnp.array([1.0, -3.0, 10.0, 0.3])
    first, second = points_evaluated(lambda w: steepness @ w, np.ones(4), nmjax.lbfgs(), 2)
    np.testing.assert_allclose(second - first, -0.25 * np.sign(steepness), rtol=2e-3)


def test_the_preconditioner_solves_what_is_only_badly_scaled():
    def loss(w):
        return jnp.sum(jnp.logspace(0, 4, 500) * (w - 1) ** 2)

    scaled, plain = (
        nmjax.minimize(loss, jnp.zeros(500), nmjax.lbfgs(precondition=flag), goal=1e-8).num_evals
        for flag in (True, False)
    )
    assert scaled < plain / 5


def test_the_preconditioner_gives_way_where_it_would_spread_the_spectrum():
    problem = nmjax.problems.mgh("extended_rosenbrock", size=20_000, spread=0.1)
    start = problem.init(jax.random.key(0))
    assert nmjax.minimize(problem.loss, start, nmjax.lbfgs(), goal=1e-4, max_evals=500).success


def test_sizes_tell_a_weight_that_is_small_by_nature_from_one_small_by_chance():
    weights = jnp.array([1.0, -0.7, 1e-6, 1e-6, 4e5])
    sizes = initial_sizes(weights, jnp.array([1.0, 1.0, 1.0, 1e6, 2.5e-6]))
    np.testing.assert_allclose(np.log10(sizes), [0, 0, 0, -5.4, 5], atol=0.2)


class TestCap:
    capped = nmjax.with_step_cap(nmjax.nonmonotone(optax.sgd(1e9), horizon=0), 0.1)

    def test_keeps_the_direction(self):
        first, second = points_evaluated(rosenbrock, [-1.2, 1.0], self.capped, 2)
        grad = scipy.optimize.rosen_der(first)
        np.testing.assert_allclose(second - first, -0.1 * grad / np.abs(grad).max())

    def test_doubles_on_a_straight_slope(self):
        points = points_evaluated(lambda w: -w[0], [1.0], self.capped, 5)
        np.testing.assert_allclose(np.diff(points[:, 0]), [0.1, 0.2, 0.4, 0.8])

    def test_holds_where_the_slope_keeps_changing(self):
        points = points_evaluated(lambda w: jnp.exp(-10 * w[0]), [1.0], self.capped, 5)
        np.testing.assert_allclose(np.diff(points[:, 0]), 0.1)

    def test_leaves_short_steps_alone(self):
        method = nmjax.nonmonotone(optax.sgd(1e-4))
        plain, capped = (
            points_evaluated(rosenbrock, [-1.2, 1.0], each, 6)
            for each in (method, nmjax.with_step_cap(method))
        )
        np.testing.assert_allclose(capped, plain, rtol=1e-14)

    def test_replaces_an_earlier_cap(self):
        assert nmjax.with_step_cap(nmjax.bfgs(), 2.0) == nmjax.bfgs(max_step=2.0)
        assert nmjax.with_step_cap(nmjax.default(), 2.0) != nmjax.default()
        assert nmjax.with_step_cap(nmjax.default(), 0.5) == nmjax.default()


@pytest.mark.parametrize("method", [nmjax.bfgs(), nmjax.lbfgs()], ids=["bfgs", "lbfgs"])
def test_an_optax_loop_goes_on_after_precision_ran_out_if_the_loss_changes(method):
    @jax.jit
    def train(params, state, shift):
        step = optax_step(method, lambda w: rosenbrock(w - shift) + 100 * shift)
        return jax.lax.fori_loop(0, 300, lambda _, carry: step(*carry), (params, state))

    params = jnp.array([-1.2, 1.0])
    state = method.init(params)
    for shift in 0.0, 2.0:
        params, state = train(params, state, shift)
        np.testing.assert_allclose(params, 1 + shift, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nmjax.bfgs(damping=0), ValueError, "`damping`"),
        (lambda: nmjax.lbfgs(memory=0), ValueError, "`memory`"),
        (lambda: nmjax.lbfgs(memory=jnp.array(5)), TypeError, "static_args"),
        (lambda: nmjax.bfgs(max_step=-1), ValueError, "`max_step`"),
        (lambda: nmjax.with_step_cap(optax.sgd(1.0)), TypeError, "nonmonotone"),
        (lambda: nmjax.bfgs().init(jnp.zeros(10**5)), ValueError, r"80\.0 GB.*lbfgs"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
