"""What every method must do, on each driver that it has. A new method joins `METHODS`."""

import dataclasses
import functools
import inspect
import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from nmjax.methods.traits import traits_of
from tests.helpers import bowl, optax_step, recording, train

# Each entry is a factory and its keyword arguments.
METHODS = {
    "default": (nmjax.default, {}),
    "bfgs": (nmjax.bfgs, {"damping": 0.3, "max_step": None}),
    "lbfgs": (nmjax.lbfgs, {"damping": 0.5}),
    "with_step_cap": (
        nmjax.with_step_cap,
        {"method": nmjax.nmbbp(horizon="average")},
    ),
    "with_restarts": (nmjax.with_restarts, {"method": nmjax.nmbpvs(), "patience": 2.0}),
    "nmbbp": (nmjax.nmbbp, {}),
    "nmbbp-adaptive": (nmjax.nmbbp, {"horizon": "adaptive"}),
    "nmbpvs": (nmjax.nmbpvs, {"horizon": 5}),
    "nmbpm": (nmjax.nmbpm, {"learning_rate": 1.0, "momentum": 0.8}),
    "nonmonotone": (nmjax.nonmonotone, {"transform": optax.sgd(0.1, momentum=0.8)}),
    "bbp": (nmjax.bbp, {}),
    "bpvs": (nmjax.bpvs, {}),
    "wolfe": (nmjax.wolfe, {"transform": optax.sgd(0.1, momentum=0.5)}),
    "goldstein": (nmjax.goldstein, {"transform": optax.sgd(5.0)}),
    "polak": (nmjax.polak, {"transform": optax.sgd(0.01)}),
    "conjugate_gradient": (nmjax.conjugate_gradient, {"beta": "pr-fr"}),
    "scg": (nmjax.scg, {}),
    "bp": (nmjax.bp, {"learning_rate": 0.1}),
    "bpm": (nmjax.bpm, {"learning_rate": 0.1, "momentum": 0.6}),
    "abp": (nmjax.abp, {"learning_rate": 0.3}),
    "mbp": (nmjax.mbp, {"learning_rate": 0.05}),
    "smbp": (nmjax.smbp, {"learning_rate": 0.05}),
    "partan": (nmjax.partan, {"learning_rate": 0.03}),
    "bpwd": (nmjax.bpwd, {"learning_rate": 0.1, "weight_decay": 1e-4, "power": 4.0}),
    "stoermer": (nmjax.stoermer, {"step": 1.0, "substeps": 3}),
    "griewank": (nmjax.griewank, {"target": 0.1}),
    "snyman_fatti": (nmjax.snyman_fatti, {}),
    "branin": (nmjax.branin, {}),
    "levenberg_marquardt": (nmjax.levenberg_marquardt, {}),
}
STEPS = 200


@pytest.fixture(params=METHODS)
def recipe(request):
    return METHODS[request.param]


@pytest.fixture
def method(recipe):
    factory, settings = recipe
    return factory(**settings)


@pytest.fixture
def opt(method):
    if not hasattr(method.rule, "as_optax"):
        pytest.skip("this method has no Optax driver")
    return method


def nested(dtype):
    return {
        "layers": [(jnp.full((2, 3), 0.5, dtype), jnp.zeros(3, dtype))],
        "scalar": jnp.asarray(-1, dtype),
        "absent": None,
        "empty": jnp.zeros((0, 2), dtype),
    }


def bowl_residuals(w):
    return jnp.sqrt(0.5 * jnp.linspace(1, 4, len(w), dtype=w.dtype)) * (w - 1)


# `bowl` in a form that suits every method. Those that need no residuals just call it.
squared_bowl = nmjax.SumOfSquares(bowl_residuals)


@nmjax.SumOfSquares
def nested_bowl(params):
    return bowl_residuals(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)]))


def assert_at_minimum(params):
    for leaf in jax.tree.leaves(params):
        np.testing.assert_allclose(leaf, 1, atol=5e-3)


def test_every_public_method_is_under_contract():
    public = [getattr(nmjax, name) for name in nmjax.__all__]
    factories = {
        function
        for function in public
        if getattr(function, "__annotations__", {}).get("return") is nmjax.methods.Method
    }
    assert factories == {factory for factory, _ in METHODS.values()}


def test_is_compared_by_value(recipe, method):
    factory, settings = recipe
    assert isinstance(method, optax.GradientTransformationExtraArgs)
    assert method == factory(**settings)
    assert hash(method) == hash(factory(**settings))
    assert method != nmjax.nmbbp(horizon=7)
    if "transform" not in settings:  # Optax's own closures cannot be pickled
        assert pickle.loads(pickle.dumps(method)) == method


@pytest.mark.usefixtures("x64", "strict")
class TestNestedPytreesKeepTheirDtypes:
    """In 64-bit mode, float32 is what gets promoted. The other tests run each driver in float64."""

    @pytest.fixture
    def dtype(self):
        return np.float32

    def test_update(self, opt, dtype):
        params = nested(dtype)
        state = opt.init(params)
        value, grad = jax.value_and_grad(nested_bowl)(params)
        updates, new = opt.update(grad, state, params, value=value, grad=grad, value_fn=nested_bowl)
        chex.assert_trees_all_equal_shapes_and_dtypes((updates, new), (params, state))
        assert {leaf.dtype for leaf in jax.tree.leaves(new) if leaf.dtype.kind == "f"} <= {
            np.dtype(dtype)
        }
        assert_at_minimum(train(opt, nested_bowl, params, STEPS))

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_minimize(self, method, dtype):
        result = nmjax.minimize(nested_bowl, nested(dtype), method, goal=1e-6)
        chex.assert_trees_all_equal_shapes_and_dtypes(result.params, nested(dtype))
        assert result.success
        assert result.value.dtype == dtype
        assert_at_minimum(result.params)

    def test_run_trials(self, method, dtype):
        def init(key):
            return optax.tree.add(nested(dtype), optax.tree.random_like(key, nested(dtype)))

        trials = nmjax.run_trials(nmjax.Problem(nested_bowl, init, goal=1e-6), method, trials=70)
        chex.assert_trees_all_equal_shapes_and_dtypes(trials[0].params, nested(dtype))
        assert trials.success.all()
        assert trials.value.dtype == dtype
        assert_at_minimum(trials.params)


@pytest.mark.usefixtures("x64")
def test_chain_and_inject_hyperparams_change_no_step(recipe, opt):
    factory, settings = recipe
    expected = train(opt, bowl, jnp.zeros(5), 8)
    wrappers = optax.chain(optax.identity(), opt), optax.inject_hyperparams(factory)(**settings)
    for wrapped in wrappers:
        chex.assert_trees_all_close(train(wrapped, bowl, jnp.zeros(5), 8), expected, rtol=1e-9)


@pytest.mark.usefixtures("x64")
def test_drivers_agree_under_jit_and_vmap(method):
    starts = jax.random.normal(jax.random.key(0), (3, 5))
    limits = {"goal": 1e-12, "max_evals": 12}
    solve = functools.partial(nmjax.minimize, squared_bowl, method=method, **limits)
    expected = jax.tree.map(lambda *runs: jnp.stack(runs), *map(solve, starts))
    results = [
        jax.jit(jax.vmap(solve))(starts),
        nmjax.run_trials(nmjax.Problem(squared_bowl, None, **limits), method, starts=starts),
    ]
    for result in results:
        chex.assert_trees_all_equal_shapes_and_dtypes(result.info, expected.info)
        # Rounding decides at which evaluation a root is listed, so `info` may differ.
        fields = [
            jax.tree.leaves(dataclasses.replace(run, info=None)) for run in (result, expected)
        ]
        chex.assert_trees_all_close(*fields, rtol=1e-8, atol=1e-14)


@pytest.mark.usefixtures("x64")
def test_update_agrees_with_the_fast_path(recipe, opt):
    """Inside a chain, the method is driven by its `update`, and counted from its state."""
    start = jnp.array([30.0, -20.0, 5.0])
    fast = nmjax.minimize(bowl, start, opt, goal=1.0)
    if substeps := recipe[1].get("substeps"):  # a chain cannot tell substeps from iterates
        chex.assert_trees_all_close(train(opt, bowl, start, substeps * fast.num_steps), fast.params)
    else:
        chained = nmjax.minimize(bowl, start, optax.chain(opt), goal=1.0)
        chex.assert_trees_all_close(chained, fast, rtol=1e-8, atol=1e-14)


@pytest.mark.usefixtures("x64")
def test_update_under_vmap(opt):
    starts = jax.random.normal(jax.random.key(0), (3, 5))
    run = jax.jit(lambda start: train(opt, bowl, start, 8))
    chex.assert_trees_all_close(jax.vmap(run)(starts), jnp.stack([*map(run, starts)]), rtol=1e-8)


def test_the_state_serves_value_and_grad_from_state(recipe):
    factory, settings = recipe
    if "store_grad" not in inspect.signature(factory).parameters:
        pytest.skip("this method stores no gradient")
    opt, params = factory(**settings, store_grad=True), jnp.zeros(5)
    params, state = optax_step(opt, bowl)(params, opt.init(params))
    stored = optax.value_and_grad_from_state(lambda w: 0 * bowl(w))(params, state=state)
    chex.assert_trees_all_close(stored, jax.value_and_grad(bowl)(params), rtol=1e-5, atol=1e-6)
    assert optax.tree.get(state, "step_size") > 0


def test_update_is_traced_once(opt):
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(optax_step(opt, bowl), n=1))
    params, state = jnp.zeros(5), opt.init(jnp.zeros(5))
    for _ in range(3):
        params, state = step(params, state)
    assert bowl(params) < bowl(jnp.zeros(5))


def test_loss_is_traced_once_and_compiled_once(method, compiles_nothing):
    traces = []

    @nmjax.SumOfSquares
    def loss(w):
        traces.append(None)
        return bowl_residuals(w)

    def run():
        nmjax.minimize(loss, start, method)
        nmjax.run_trials(nmjax.Problem(loss, lambda key: jax.random.normal(key, (5,))), method)

    start = jnp.zeros(5)
    run()
    assert len(traces) == 2
    with compiles_nothing():
        run()


def test_counts_are_the_calls_made_and_the_value_is_at_the_params(method):
    seen, start = [], jnp.array([30.0, -20.0, 5.0])
    draws = {"init": lambda key: jax.random.normal(key, (3,)), "key": 0}
    loss = nmjax.SumOfSquares(recording(bowl_residuals, seen))
    solve = functools.partial(nmjax.minimize, loss, start, method, **draws)
    solve = jax.jit(functools.partial(solve, gtol=1e-3))
    for max_evals in 1, 2, 13, 1000:
        seen.clear()
        result = solve(max_evals=max_evals)
        jax.effects_barrier()
        derivatives = result.num_grads + result.num_jacobians
        assert result.num_steps < derivatives <= result.num_evals == len(seen) <= max_evals
        assert (result.num_jacobians > 0) == ("jacobian" in method.rule.needs)
        assert result.num_evals == max_evals or result.status == nmjax.Status.CONVERGED
        assert result.value == pytest.approx(float(bowl(result.params)), rel=1e-5)
        assert bowl(result.params) <= bowl(start)
    assert result.success


def test_a_run_from_within_rounding_of_the_minimum_converges(method):
    result = nmjax.minimize(squared_bowl, jnp.full(5, 1 + 2e-7), method)
    assert result.success
    assert result.num_evals < 100


def test_update_returns_from_nan_params(opt):
    params = jnp.array([jnp.nan, 1.0, 1.0, 1.0, 1.0])
    assert np.isnan(train(opt, bowl, params, 2)[0])


def test_nan_is_never_a_success(method):
    starts = jnp.array([[jnp.nan, 0.0], [0.0, 0.0], [jnp.inf, 0.0]])
    trials = nmjax.run_trials(nmjax.Problem(squared_bowl, None, goal=1e-3), method, starts=starts)
    assert list(trials.status) == ["non_finite", "goal_met", "non_finite"]
    assert trials.num_evals[[0, 2]].tolist() == [1, 1]


@pytest.mark.parametrize("missing", ["value", "grad", "value_fn"])
def test_a_missing_argument_shows_the_right_call(opt, missing):
    params = jnp.zeros(2)
    arguments = {"value": bowl(params), "grad": params, "value_fn": bowl}
    del arguments[missing]
    rule = traits_of(opt.rule).without_restarts
    if not isinstance(rule, nmjax.methods.LineRule):  # with no search, nothing is missed
        updates, _ = opt.update(jax.grad(bowl)(params), opt.init(params), params, **arguments)
        assert bowl(params + updates) < bowl(params)
        return
    with pytest.raises(TypeError, match=f"missing `{missing}`") as error:
        opt.update(params, opt.init(params), params, **arguments)
    assert "opt.update(grad, state, params, value=value, grad=grad, value_fn=loss)" in str(
        error.value
    )


X = np.linspace(-2, 2, 24, dtype=np.float32)[:, None]
Y = 3 * np.tanh(X) + 2


def with_variant(opt, variant, frozen):
    # Weight decay moves a weight whatever its gradient, as in `optax.adamw`.
    last = optax.freeze(frozen) if traits_of(opt.rule).added_to_loss else optax.identity()
    return {
        "plain": opt,
        "frozen": optax.chain(optax.freeze(frozen), opt, last),
        "clipped": optax.chain(optax.clip_by_global_norm(1.0), opt),
    }[variant]


class TestModelsTrain:
    @pytest.mark.parametrize("variant", ["frozen", "clipped"])
    def test_equinox(self, opt, variant):
        model = eqx.nn.MLP(1, 1, 8, 1, activation=jnp.tanh, key=jax.random.key(0))
        params, static = eqx.partition(model, eqx.is_inexact_array)

        def loss(params):
            return jnp.mean((jax.vmap(eqx.combine(params, static))(X) - Y) ** 2)

        # An Equinox model is callable, so Optax would take a mask of that type for a function.
        def frozen(params):
            mask = jax.tree.map(lambda _: False, params)
            return eqx.tree_at(lambda mask: mask.layers[0].weight, mask, True)

        trained = train(with_variant(opt, variant, frozen), loss, params, STEPS)
        assert loss(trained) < 0.02 * loss(params)
        is_unchanged = np.array_equal(trained.layers[0].weight, params.layers[0].weight)
        assert is_unchanged == (variant == "frozen")

    @pytest.mark.parametrize("variant", ["plain"])
    def test_flax_nnx(self, opt, variant):
        nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it can lag behind JAX
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(1, 8, rngs=rngs), jnp.tanh, nnx.Linear(8, 1, rngs=rngs))
        kernel = np.array(model.layers[0].kernel[...])

        def frozen(params):
            return jax.tree.map(lambda leaf: leaf.shape == kernel.shape, params)

        optimizer = nnx.Optimizer(model, with_variant(opt, variant, frozen), wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer):
            graph, params = nnx.split(model)

            def loss(params):
                return jnp.mean((nnx.merge(graph, params)(X) - Y) ** 2)

            value, grad = jax.value_and_grad(loss)(params)
            optimizer.update(model, grad, value=value, grad=grad, value_fn=loss)
            return value

        values = [step(model, optimizer) for _ in range(STEPS)]
        assert min(values[-10:]) < 0.02 * values[0]
        assert np.array_equal(model.layers[0].kernel[...], kernel) == (variant == "frozen")
