"""What `run_trials` and `compare` train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from nmjax.core import checks
from nmjax.core.space import PyTree

PATIENCE = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A loss, a way to draw starts, and when to stop.

    Attributes:
        loss: `loss(params, *args)`, which returns a scalar.
        init: `init(key)`, which returns one start: any pytree of float32 or float64 leaves. It may
            be None if you give `starts` yourself.
        args: the data. New values of its arrays and floats compile nothing. Mark an array with
            `per_trial` to give each trial its own row of it.
        goal: a trial succeeds when its loss is at or below this. With no goal, it succeeds when
            it converges.
        max_evals: the most points that one trial may evaluate, its start included.
        gtol: the tolerance for convergence; see `minimize`.
        goal_on: `goal_on(params, *args)`, a scalar such as an error rate, to compare with `goal`
            in place of the loss. It need not be differentiable.
        has_aux: whether `loss` returns `(value, aux)`. Results then hold the `aux` at their params,
            which takes one more call of the loss that is not counted.
        bounds: `(lower, upper)`. Each is a number, None, or a pytree of those or of arrays, shaped
            as the params are. A dict may leave out keys, and equal bounds fix a param. The loss is
            never evaluated outside. A given start must lie inside, and a drawn one is moved there.
            Methods step in transformed variables, so a learning rate applies to those.
        validation: `validation(params, *args)`, a loss on held-out data. Unless it meets the goal,
            a trial returns the iterate at which this was lowest, among those that fit no worse
            than the start.
        patience: stop once `validation` has not fallen in this many evaluations.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax
        >>> t = jnp.linspace(0, 2, 20)
        >>> loss = lambda p, t, y: jnp.mean((p[0] * jnp.exp(-p[1] * t) - y) ** 2)
        >>> init = lambda key: jax.random.uniform(key, (2,), maxval=4)
        >>> problem = nmjax.Problem(loss, init, args=(t, 3 * jnp.exp(-0.5 * t)))
        >>> print(nmjax.run_trials(problem, trials=20).best.params.round(2))
        [3.  0.5]
    """

    loss: Callable[..., Any]
    init: Callable[[jax.Array], PyTree] | None
    args: tuple[Any, ...] = dataclasses.field(default=(), repr=False)
    goal: float | None = None
    max_evals: int = 1000
    gtol: float | None = None
    goal_on: Callable[..., jax.Array] | None = None
    has_aux: bool = dataclasses.field(default=False, kw_only=True)
    bounds: tuple[Any, Any] | None = dataclasses.field(default=None, kw_only=True)
    validation: Callable[..., jax.Array] | None = dataclasses.field(default=None, kw_only=True)
    patience: int = dataclasses.field(default=PATIENCE, kw_only=True)

    def __post_init__(self) -> None:
        checks.function("loss", self.loss, "`loss(params, *args)`")
        if self.init is not None:
            checks.function("init", self.init, "`init(key)`")
        checks.argument_tuple(self.args)
        checks.limits(self.goal, self.gtol, self.max_evals)
        checks.flag("has_aux", self.has_aux)
        checks.whole_number("patience", self.patience, 1)
        for name in "goal_on", "validation":
            if getattr(self, name) is not None:
                checks.function(name, getattr(self, name), f"`{name}(params, *args)`")
