"""One method under many settings, in a form that one compiled program can serve.

Rules share a program if they differ only in their float leaves. Two things prevent that: an Optax
transform hides its numbers in a closure, and a longer horizon may have a larger window.
"""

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
from nmjax.methods.optax_adapter import OptaxDirection, find_all
from nmjax.methods.protocol import Evaluation, Rule
from nmjax.methods.searches.horizon import FixedHorizon


def variants(
    make: Callable[..., Any], settings: list[dict[str, Any]], space: Space, shares_window: bool
) -> list[Method]:
    """`make(**each)` for each of the settings. With `shares_window`, all get the largest window."""
    # A setting that is a float in any variant is one in all, as in the rates 0.1, 1 and 10.0.
    floats = {name for each in settings for name, value in each.items() if type(value) is float}
    rules = [_with_exposed_numbers(make, each, floats, space) for each in settings]
    if shares_window:
        longest = max((horizon.longest for horizon in find_all(rules, FixedHorizon)), default=0)
        rules = _replace_all(rules, FixedHorizon, lambda each: each._replace(longest=longest))
    return [Method.of(rule) for rule in rules]


class _Rebuilt(NamedTuple):
    """An Optax `init` or `update` that rebuilds its transform from `numbers` at each call."""

    build: Callable[..., Rule]
    numbers: dict[str, float]
    position: int  # among the transforms in the rule
    name: str  # "init" or "update"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        transform = find_all(self.build(**self.numbers), OptaxDirection)[self.position].transform
        return getattr(optax.with_extra_args_support(transform), self.name)(*args, **kwargs)


def _with_exposed_numbers(
    make: Callable[..., Any], settings: dict[str, Any], floats: set[str], space: Space
) -> Rule:
    """The rule, with the float settings of its Optax transforms exposed as leaves if possible."""

    def build(**numbers: Any) -> Rule:
        return rule_of(make(**settings | numbers), "method(...)")

    numbers = {k: float(x) for k, x in settings.items() if k in floats and type(x) in (int, float)}
    rule, positions = build(), itertools.count()

    def expose(_: OptaxDirection) -> OptaxDirection:
        position = next(positions)
        pair = (_Rebuilt(build, numbers, position, name) for name in ("init", "update"))
        return OptaxDirection(optax.GradientTransformationExtraArgs(*pair))

    rebuilt = _replace_all(rule, OptaxDirection, expose)
    # A transform that branches on a number cannot take it traced, and is compiled for each.
    with contextlib.suppress(TypeError):
        for direction in find_all(rebuilt, OptaxDirection):
            stage(_one_step, (direction, space), space.weights)
        return rebuilt
    return rule


def _one_step(direction: OptaxDirection, space: Space, weights: jax.Array) -> Any:
    def value_fn(params: PyTree) -> jax.Array:
        return jnp.sum(space.ravel(params))

    evaluation = Evaluation(weights, weights[0], weights, space, value_fn)
    return direction.propose(direction.init(weights, space), evaluation, None)


def _replace_all(tree: PyTree, kind: type, change: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda part: change(part) if isinstance(part, kind) else part,
        tree,
        is_leaf=lambda part: isinstance(part, kind),
    )
