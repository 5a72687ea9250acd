import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import bowl, optax_step, rosenbrock, train

pytestmark = pytest.mark.usefixtures("x64")


def loss(params):
    return bowl(params["w"].ravel()) + params["b"] ** 2


@pytest.mark.parametrize(
    "opt",
    [
        optax.adam(optax.linear_schedule(0.0, 0.05, 3)),
        optax.rprop(0.01),
        optax.polyak_sgd(0.1),
        optax.lamb(0.01),
        optax.noisy_sgd(0.01, key=0),
        optax.noisy_sgd(0.01, key=jax.random.key(0)),
        optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1)),
        optax.partition({"w": optax.sgd(0.1), "b": optax.set_to_zero()}, {"w": "w", "b": "b"}),
    ],
    ids=["schedule", "rprop", "polyak", "lamb", "noisy", "keyed", "clipped", "partition"],
)
def test_each_lane_takes_the_steps_of_a_plain_optax_loop(opt):
    rng = np.random.default_rng(0)
    starts = {"w": 5 + rng.normal(size=(70, 2, 2)), "b": rng.normal(size=70)}
    trials = nmjax.run_trials(nmjax.Problem(loss, None, max_evals=9), opt, starts=starts)
    expected = jax.vmap(lambda start: train(opt, loss, start, 8))(starts)
    np.testing.assert_allclose(trials.params["w"], expected["w"], rtol=1e-7)
    np.testing.assert_array_equal([trials.num_evals, trials.num_grads, trials.num_steps + 1], 9)


@pytest.mark.parametrize(
    ("opt", "needs_gradients"),
    [
        (optax.lbfgs(), True),
        (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(30)), False),
    ],
)
def test_a_foreign_search_is_counted_and_kept_within_the_budget(opt, needs_gradients):
    start = jnp.array([-1.2, 1.0])
    params, state, step = start, opt.init(start), jax.jit(optax_step(opt, rosenbrock))
    history = [(1, params)]
    for _ in range(12):
        params, state = step(params, state)
        history.append((history[-1][0] + optax.tree.get(state, "num_linesearch_steps"), params))
    assert history[-1][0] > 13

    solve = jax.jit(lambda budget: nmjax.minimize(rosenbrock, start, opt, max_evals=budget))
    for budget in range(1, history[-1][0]):
        paid = [(evals, params) for evals, params in history if evals <= budget]
        result = solve(budget)
        assert result.num_evals == paid[-1][0]
        assert result.num_grads == (paid[-1][0] if needs_gradients else len(paid))
        np.testing.assert_allclose(result.params, paid[-1][1], rtol=1e-8)

    problem = nmjax.Problem(rosenbrock, None, max_evals=int(history[-1][0]))
    trial = nmjax.run_trials(problem, opt, starts=start[None]).best
    np.testing.assert_allclose(trial.params, history[-1][1], rtol=1e-8)


@pytest.mark.parametrize(("linesearch", "least"), [({"linesearch": None}, 1), ({}, 2)])
def test_nonmonotone_lbfgs(linesearch, least):
    result = nmjax.minimize(
        rosenbrock, jnp.array([-1.2, 1.0]), nmjax.nonmonotone(optax.lbfgs(**linesearch))
    )
    assert result.success
    assert result.num_evals > least * result.num_steps
    np.testing.assert_allclose(result.params, 1, atol=1e-6)


def test_divergence_ends_the_run_and_keeps_the_best_point():
    result = nmjax.minimize(rosenbrock, jnp.array([-1.2, 1.0]), optax.sgd(1.0))
    assert (result.status, result.success) == (nmjax.Status.NON_FINITE, False)
    np.testing.assert_array_equal(result.params, [-1.2, 1.0])


def test_the_search_rescues_a_rate_that_is_far_too_high():
    problem, adam = nmjax.problems.sincos(), optax.adam(3.0)
    study = nmjax.compare(problem, {"alone": adam, "searched": nmjax.nonmonotone(adam)})
    assert study["searched"].success.mean() > study["alone"].success.mean() + 0.2


def quartic(params):
    """Its Hessian changes from point to point, and is not diagonal."""
    return loss(params) + 0.01 * jnp.sum(params["w"] * params["b"]) ** 2


def plain_losses(opt, start, steps, *, is_paired=False, **keywords):
    """The loss at the start and after each update, in the loop that Optax's docs give."""

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(quartic)(params.fast if is_paired else params)
        updates, state = opt.update(grad, state, params, **keywords)
        return (optax.apply_updates(params, updates), state), value

    params = optax.LookaheadParams.init_synced(start) if is_paired else start
    return jax.lax.scan(step, (params, opt.init(params)), length=steps + 1)[1]


SGD, ADAM = optax.sgd(0.05), optax.adam(0.1)
PAIRED, WITH_LOSS = {"is_paired": True}, {"obj_fn": quartic}
# Each with what its loop needs, and the updates and the evaluations that 12 steps take.
UNUSUAL = {
    "MultiSteps": (optax.MultiSteps(ADAM, 12), {}, 144, 144),
    "scheduled MultiSteps": (optax.MultiSteps(ADAM, lambda step: step + 1), {}, 78, 78),
    "lookahead": (optax.lookahead(ADAM, 3, 0.5), PAIRED, 12, 12),
    "clipped lookahead": (optax.chain(optax.clip(1), optax.lookahead(SGD, 3, 0.5)), PAIRED, 12, 12),
    "sophia": (optax.contrib.sophia(0.1, gamma=5.0, b2=0.5, update_interval=5), WITH_LOSS, 12, 15),
    "sam": (optax.contrib.sam(SGD, optax.sgd(0.01)), {}, 12, 12),
}


@pytest.mark.parametrize("goal", [None, -1.0])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_optimiser_with_its_own_kind_of_loop_takes_the_steps_of_that_loop(name, goal, caplog):
    opt, keywords, updates, evals = UNUSUAL[name]
    rng = np.random.default_rng(0)
    starts = {"w": 5 + rng.normal(size=(3, 2, 2)), "b": 3 + rng.normal(size=3)}
    limits = {"goal": goal, "max_evals": 1 + evals}
    trials = nmjax.run_trials(
        nmjax.Problem(quartic, None, **limits), opt, starts=starts, history=True
    )
    first = jax.tree.map(lambda rows: rows[0], starts)
    result = nmjax.minimize(quartic, first, opt, history=True, **limits)
    assert not caplog.records

    expected = jax.vmap(lambda start: plain_losses(opt, start, updates, **keywords))(starts)
    for run, losses in [(result, expected[0]), *zip(trials, expected, strict=True)]:
        moves = losses[np.diff(losses, prepend=np.inf) != 0]
        np.testing.assert_allclose(run.history.value[run.history.is_iterate], moves, rtol=1e-6)
        assert run.status == nmjax.Status.MAX_EVALS
        assert (run.num_steps, run.num_evals, run.num_grads) == (12, 1 + evals, 1 + evals)


@pytest.mark.parametrize("wrap", [lambda opt: opt, nmjax.nonmonotone], ids=["alone", "searched"])
@pytest.mark.parametrize(
    "opt",
    [
        optax.MultiSteps(optax.sgd(0.2), 20),
        optax.MultiSteps(optax.lbfgs(), 2),
        optax.lookahead(optax.sgd(0.2), 3, 0.5),
        optax.contrib.sophia(0.2, b1=0.5, b2=0.5, gamma=1.0, weight_decay=0.0),
    ],
    ids=["MultiSteps", "MultiSteps of L-BFGS", "lookahead", "sophia"],
)
def test_such_an_optimiser_converges_at_the_minimum_and_not_before(opt, wrap):
    result = nmjax.minimize(bowl, jnp.full(4, 3.0), wrap(opt), max_evals=5000)
    assert result.status == nmjax.Status.CONVERGED
    np.testing.assert_allclose(result.params, 1, atol=1e-7)


def test_such_optimisers_train_a_network_in_a_study():
    methods = {
        "adam": ADAM,
        "MultiSteps": optax.MultiSteps(ADAM, 2),
        "lookahead": optax.lookahead(ADAM, 5, 0.5),
        "sophia": optax.contrib.sophia(0.05),
    }
    study = nmjax.compare(nmjax.problems.xor(), methods, trials=40)
    assert all(trials.success.any() for trials in study.values())
    once, twice = study["adam"], study["MultiSteps"]
    assert np.median(twice.num_evals[twice.success] / once.num_evals[twice.success]) > 1.9


def test_accumulating_is_not_mistaken_for_being_stuck():
    problem = nmjax.Problem(bowl, lambda key: jax.random.normal(key, (4,)), goal=1e-6)
    opt = optax.MultiSteps(optax.sgd(0.3), 20)
    alone, restarted = (
        nmjax.run_trials(problem, method, trials=3) for method in (opt, nmjax.with_restarts(opt))
    )
    assert alone.success.all()
    np.testing.assert_array_equal(restarted.num_evals, alone.num_evals)


def test_updates_that_are_always_skipped_use_up_the_budget():
    def skip(updates, step, params):
        return jnp.bool_(True), ()

    opt = optax.MultiSteps(SGD, 3, should_skip_update_fn=skip)
    result = nmjax.minimize(bowl, jnp.zeros(4), opt, max_evals=30)
    assert (result.status, result.num_evals) == (nmjax.Status.MAX_EVALS, 30)


@pytest.mark.parametrize("wrap", [lambda opt: opt, optax.chain], ids=["alone", "chained"])
def test_an_update_may_take_exactly_the_keywords_of_a_search(wrap):
    def update(updates, state, params, *, value, grad, value_fn):
        return -0.1 * grad * value / value_fn(params), state

    opt = wrap(optax.GradientTransformationExtraArgs(optax.init_empty_state, update))
    result = nmjax.minimize(bowl, jnp.zeros(4), opt, max_evals=5)
    np.testing.assert_allclose(result.params, train(optax.sgd(0.1), bowl, jnp.zeros(4), 4))


@pytest.mark.parametrize(
    "opt",
    [
        optax.contrib.dpsgd(0.1, 1.0, 0.1, key=0),
        optax.contrib.sam(SGD, SGD, opaque_mode=True),
        optax.lookahead(optax.lbfgs(), 3, 0.5),
    ],
    ids=["dpsgd", "opaque sam", "lookahead of L-BFGS"],
)
def test_an_optimiser_that_needs_more_is_told_what_it_gets(opt):
    with pytest.raises((TypeError, ValueError), match="needs a training loop of its own"):
        nmjax.minimize(bowl, jnp.zeros(4), opt)
