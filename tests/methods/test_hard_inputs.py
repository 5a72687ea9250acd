"""Faults that users report of other optimisers. One program holds every case, to compile once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import bowl, optax_step, rosenbrock, train
from tests.methods.test_contract import METHODS

# The loss, the start, and the minimum if there is one.
CASES = {
    "domain": (lambda w: 1250 * jnp.sum(w - jnp.log(w)), [5, 5], 2500),  # at a rate of 0.1: 100
    "NaN gradient": (lambda w: jnp.sqrt(jnp.sum(w * w)), [0, 0], None),
    "optimal": (bowl, [1, 1], 0),
    "constant": (lambda w: 0 * w.sum() + 3, [1, 2], 3),
    "linear": (jnp.sum, [1, 2], None),
    "unbounded": (lambda w: -jnp.sum(w * w), [1, 2], None),
    "cliff": (lambda w: jnp.where(w[0] < 0, -jnp.inf, w.sum()), [1, 2], None),
    "kink": (lambda w: jnp.abs(w).sum(), [1.3, -2.1], 0),
    "tiny": (lambda w: 1e-12 * bowl(w), [3, -2], 0),
    "huge": (lambda w: 1e12 * bowl(w), [3, -2], 0),
    "negative": (lambda w: bowl(w) - 100, [3, -2], -100),
}
STARTS, WHICH = np.float32([case[1] for case in CASES.values()]), np.arange(len(CASES))
# The first needs residuals, and the second minimises another loss: see their own tests.
APART = "levenberg_marquardt", "bpwd"
EVERY = {name: make(**settings) for name, (make, settings) in METHODS.items() if name not in APART}

# The rest have a fixed step, as in the papers, and stop with a status that says so.
SEARCHED = [
    name
    for name, method in EVERY.items()
    if isinstance(getattr(method.rule, "local", method.rule), nmjax.methods.LineRule)
    and name != "bpm"
]


def loss(w, which):
    return jax.lax.switch(which, [case[0] for case in CASES.values()], w)


losses = jax.jit(jax.vmap(loss))


def check_truthful(results, budget):
    first, last = np.asarray(losses(STARTS, WHICH)), np.asarray(losses(results.params, WHICH))
    assert np.all(abs(results.value - last) <= 1e-5 * abs(last) + 1e-9 * abs(first))
    assert np.all(results.value <= first + 1e-6 * abs(first))
    assert np.all(
        np.where(
            results.status == "max_evals", results.num_evals == budget, results.num_evals <= budget
        )
    )
    for i, (name, (_, _, lowest)) in enumerate(CASES.items()):
        if results.success[i]:
            assert lowest is not None, name
            assert results.value[i] - lowest <= 1e-4 * (first[i] - lowest), name
    assert (results.status[1], results.num_evals[1]) == ("non_finite", 1)


@pytest.mark.parametrize("name", EVERY)
def test_each_run_ends_with_a_status_that_is_true(name):
    for budget in 1, 2, 1000:
        problem = nmjax.Problem(loss, None, (nmjax.per_trial(WHICH),), max_evals=budget)
        trials = nmjax.run_trials(problem, EVERY[name], starts=STARTS)
        check_truthful(trials, budget)
    assert trials.success[2]
    spoilt = nmjax.run_trials(
        problem, EVERY[name], starts=np.r_[[[np.nan, 0]], [[np.inf, 0]], STARTS[2:]]
    )
    assert [*spoilt.status[:2], *spoilt.num_evals[:2]] == ["non_finite", "non_finite", 1, 1]
    np.testing.assert_array_equal(spoilt.params[2:], trials.params[2:])
    if name in SEARCHED:  # a step out of the domain is taken back
        assert trials.value[0] < 2501
    if name in ("default", "bfgs", "lbfgs", "nmbbp", "conjugate_gradient", "scg"):
        assert trials.success.tolist() == [case[2] is not None for case in CASES.values()]


@pytest.mark.parametrize("name", ["default", "nmbbp", "stoermer"])
def test_minimize_likewise(name):
    solve = jax.vmap(lambda w, which: nmjax.minimize(loss, w, EVERY[name], args=(which,)))
    check_truthful(solve(STARTS, WHICH), 1000)


def test_least_squares_likewise():
    def residuals(w, which):
        cases = [
            lambda w: jnp.log(w) + 5,  # a Gauss-Newton step leaves the domain
            lambda w: 1e-6 * (w - 1),
            lambda w: 1e6 * (w - 1),
            lambda w: 0 * w + 1,
            lambda w: jnp.sqrt(w - 5),
        ]
        return jax.lax.switch(which, cases, w)

    problem = nmjax.Problem(nmjax.SumOfSquares(residuals), None, (nmjax.per_trial(range(5)),))
    trials = nmjax.run_trials(problem, nmjax.levenberg_marquardt(), starts=np.full((5, 2), 5.0))
    assert trials.success.tolist() == [True, True, True, True, False]
    np.testing.assert_allclose(trials.params[:, 0], [np.exp(-5), 1, 1, 5, 5], rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in SEARCHED if name != "with_restarts"])
def test_an_optax_loop_backs_off_and_follows_a_loss_that_changes(name):
    opt, rng = EVERY[name], np.random.default_rng(0)

    @jax.jit
    def step(params, state, centre, offset):
        def loss(w):
            return 1250 * (jnp.sum(w / centre - jnp.log(w)) + offset)

        return optax_step(opt, loss)(params, state)

    params = jnp.full(2, 5.0)
    state = opt.init(params)
    for centre, offset in (1.0, 0.0), (2.0, 5.0), (0.5, 10.0):
        errors = []
        for resampled in centre * (1 + 1e-3 * rng.normal(size=(300, 2))):
            params, state = step(params, state, resampled, offset)
            errors.append(np.max(abs(np.array(params) / centre - 1)))
        assert min(errors) < 0.1


@pytest.mark.parametrize("name", ["default", "lbfgs", "nmbbp", "conjugate_gradient", "scg"])
def test_a_start_that_adam_has_trained_goes_on(name):
    start = train(optax.adam(0.01), rosenbrock, jnp.zeros(6), 600)  # before it starts to bounce
    result = nmjax.minimize(rosenbrock, start, EVERY[name])
    assert result.value < 1e-2 * rosenbrock(start)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("way", ["args", "closure", "start"])
def test_differentiating_through_minimize_is_refused(differentiate, way):
    def solve(a):
        if way == "closure":
            return nmjax.minimize(lambda w: (w - a) ** 2, 2.0).params
        start, target = (a, 2.0) if way == "start" else (2.0, a)
        return nmjax.minimize(lambda w, a: (w - a) ** 2, start, args=(target,)).params

    for function in solve, jax.jit(solve):
        with pytest.raises(TypeError, match="cannot be differentiated"):
            differentiate(function)(2.0)


def test_the_way_round_that_the_refusal_names():
    def loss(w, a):
        return (w - a) ** 2 + w**2

    def lowest(a):
        return loss(nmjax.minimize(loss, 0.0, args=(jax.lax.stop_gradient(a),)).params, a)

    assert jax.grad(lowest)(3.0) == pytest.approx(3.0, rel=1e-4)  # of a² / 2


@pytest.mark.parametrize("dtype", [jnp.int32, jnp.bool_, jnp.float16, jnp.bfloat16, jnp.complex64])
def test_leaves_that_cannot_be_trained_are_named_by_each_driver(dtype):
    params = {"fine": jnp.ones(2), "odd": jnp.ones(2, dtype)}
    calls = [
        functools.partial(nmjax.default().init, params),
        functools.partial(nmjax.minimize, optax.tree.sum, params),
        functools.partial(nmjax.run_trials, nmjax.Problem(optax.tree.sum, None), starts=params),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=rf"\['odd'\]` is {np.dtype(dtype)}"):
            call()


@pytest.mark.parametrize("make", [nmjax.default, nmjax.nmbbp, nmjax.conjugate_gradient])
def test_a_stored_value_of_an_earlier_loss_does_not_stall_a_loop(make):
    opt = make(store_grad=True)

    @jax.jit
    def step(params, state, shift):
        def loss(w):
            return bowl(w - shift) + 100 * shift

        value, grad = optax.value_and_grad_from_state(loss)(params, state=state)
        updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    params = jnp.zeros(3)
    state = opt.init(params)
    for shift in 0.0, 1.0, 2.0:
        for _ in range(40):
            params, state = step(params, state, shift)
        np.testing.assert_allclose(params, 1 + shift, atol=0.02)
