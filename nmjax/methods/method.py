"""One object that is both an Optax optimiser and a rule for `minimize` and `run_trials`."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import optax

from nmjax.methods.optax_adapter import OptaxDirection, OptaxRule
from nmjax.methods.protocol import Rule
from nmjax.methods.traits import traits_of


class Method(optax.GradientTransformationExtraArgs):
    """An Optax optimiser that can also run one evaluation at a time. Compared by its settings."""

    __slots__ = ()

    @classmethod
    def of(cls, rule: Rule) -> "Method":
        """Wrap a rule. Its `as_optax()`, if it has one, gives the Optax `init` and `update`."""
        return cls(_OptaxFunction(rule, "init"), _OptaxFunction(rule, "update"))

    @property
    def rule(self) -> Rule:
        """What `minimize` and `run_trials` run."""
        assert isinstance(self.update, _OptaxFunction)
        return self.update.rule

    def __repr__(self) -> str:
        return f"Method.of({self.rule})"


@dataclasses.dataclass(frozen=True, eq=False)
class _OptaxFunction:
    """`init` or `update`. Each carries the rule, as an Optax optimiser has no other fields."""

    rule: Rule
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (as_optax := traits_of(self.rule).as_optax) is None:
            raise TypeError(
                f"{type(self.rule).__name__} has no Optax `{self.name}`. "
                "Run it with `nmjax.minimize` or `nmjax.run_trials`."
            )
        return getattr(optax.with_extra_args_support(as_optax()), self.name)(*args, **kwargs)

    def _settings(self) -> Hashable:
        # Flattened, because NamedTuples of different types are equal if their fields are.
        leaves, structure = jax.tree.flatten(self.rule)
        return (
            self.name,
            structure,
            tuple(leaf if isinstance(leaf, Hashable) else id(leaf) for leaf in leaves),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OptaxFunction) and self._settings() == other._settings()

    def __hash__(self) -> int:
        return hash(self._settings())


def rule_of(method: Any, name: str = "method") -> Rule:
    """The rule behind one of our methods, or one that drives any other Optax optimiser."""
    if isinstance(method, Method):
        return method.rule
    return OptaxRule(direction_of(method, name))


def direction_of(transform: Any, name: str) -> OptaxDirection:
    """Wrap what a user gave as an Optax optimiser."""
    if isinstance(transform, optax.MultiSteps):  # its own conversion drops the loss's keywords
        transform = optax.GradientTransformationExtraArgs(transform.init, transform.update)
    if not isinstance(transform, optax.GradientTransformation):
        hint = " Call it to get one." if callable(transform) else ""
        raise TypeError(
            f"`{name}` must be an optimiser such as `nmjax.nmbbp()` or `optax.adam(0.1)`, "
            f"not {transform!r}.{hint}"
        )
    return OptaxDirection(transform)
