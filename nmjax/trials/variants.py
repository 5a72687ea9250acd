"""One method under many settings, in a form that one compiled program can serve."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.compiler.staging import stage
from nmjax.core.space import PyTree, Space
from nmjax.methods.method import Method, rule_of
from nmjax.methods.optax_adapter import OptaxDirection
from nmjax.methods.protocol import Evaluation, Rule
from nmjax.methods.searches.horizon import FixedHorizon


def variants(
    make: Callable[..., Any], settings: list[dict[str, Any]], space: Space, shares_window: bool
) -> list[Method]:
    """`make(**each)`, with Optax's numbers in view, and perhaps one size of window."""
    # A rate of 1 among 0.1 and 10.0 is a float too.
    floats = {name for each in settings for name, value in each.items() if type(value) is float}
    rules = [_rebuildable(make, each, floats, space) for each in settings]
    if shares_window:
        longest = max((horizon.longest for horizon in _all(FixedHorizon, rules)), default=0)
        rules = _replaced(FixedHorizon, rules, lambda horizon: horizon._replace(longest=longest))
    return [Method.of(rule) for rule in rules]


class _Rebuilt(NamedTuple):
    """The `init` or `update` of an Optax transform, which would hide its numbers in a closure."""

    build: Callable[..., Rule]
    numbers: dict[str, float]
    which: int
    """Among the transforms in the rule."""
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        transform = _all(OptaxDirection, self.build(**self.numbers))[self.which].transform
        return getattr(optax.with_extra_args_support(transform), self.name)(*args, **kwargs)


def _rebuildable(
    make: Callable[..., Any], settings: dict[str, Any], floats: set[str], space: Space
) -> Rule:
    def build(**numbers: Any) -> Rule:
        return rule_of(make(**settings | numbers), "method(...)")

    numbers = {k: float(x) for k, x in settings.items() if k in floats and type(x) in (int, float)}
    rule, places = build(), itertools.count()

    def in_view(_: OptaxDirection) -> OptaxDirection:
        which = next(places)
        halves = (_Rebuilt(build, numbers, which, name) for name in ("init", "update"))
        return OptaxDirection(optax.GradientTransformationExtraArgs(*halves))

    rebuilt = _replaced(OptaxDirection, rule, in_view)
    # A transform that branches on a number cannot take it traced, and is compiled for each.
    with contextlib.suppress(TypeError):
        for direction in _all(OptaxDirection, rebuilt):
            stage(_one_step, (direction, space), space.weights)
        return rebuilt
    return rule


def _one_step(direction: OptaxDirection, space: Space, weights: jax.Array) -> Any:
    def value_fn(params: PyTree) -> jax.Array:
        return jnp.sum(space.ravel(params))

    evaluation = Evaluation(weights, weights[0], weights, space, value_fn)
    return direction.propose(direction.init(weights, space), evaluation, None)


def _all(cls: type, tree: Any) -> list[Any]:
    parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, cls))
    return [part for part in parts if isinstance(part, cls)]


def _replaced(cls: type, tree: Any, change: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda part: change(part) if isinstance(part, cls) else part,
        tree,
        is_leaf=lambda part: isinstance(part, cls),
    )
