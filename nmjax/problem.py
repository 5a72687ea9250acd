"""What `run_trials` and `compare` train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from nmjax import checks
from nmjax.space import PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A loss, a way to draw starts, and when to stop.

    Attributes:
        loss: `loss(params, *args)`, which returns a scalar.
        init: `init(key)`, which returns one start: any pytree of float32 or float64 leaves. It may
            be None if you give `starts` yourself.
        args: the data. New values of its arrays and floats compile nothing.
        goal: a trial succeeds when its loss is at or below this. With no goal, it succeeds when
            it converges.
        max_evals: the most points that one trial may evaluate, its start included.
        gtol: the tolerance for convergence; see `minimize`.
        goal_on: `goal_on(params, *args)`, a scalar such as an error rate, to hold against `goal`
            in place of the loss. It need not be differentiable.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax
        >>> t = jnp.linspace(0, 2, 20)
        >>> loss = lambda p, t, y: jnp.mean((p[0] * jnp.exp(-p[1] * t) - y) ** 2)
        >>> init = lambda key: jax.random.uniform(key, (2,), maxval=4)
        >>> problem = nmjax.Problem(loss, init, args=(t, 3 * jnp.exp(-0.5 * t)))
        >>> print(nmjax.run_trials(problem, trials=20).best.params.round(2))
        [3.  0.5]
    """

    loss: Callable[..., jax.Array]
    init: Callable[[jax.Array], PyTree] | None
    args: tuple[Any, ...] = dataclasses.field(default=(), repr=False)
    goal: float | None = None
    max_evals: int = 1000
    gtol: float | None = None
    goal_on: Callable[..., jax.Array] | None = None

    def __post_init__(self) -> None:
        checks.function("loss", self.loss, "`loss(params, *args)`")
        if self.init is not None:
            checks.function("init", self.init, "`init(key)`")
        checks.argument_tuple(self.args)
        checks.limits(self.goal, self.gtol, self.max_evals)
        if self.goal_on is not None:
            checks.function("goal_on", self.goal_on, "`goal_on(params, *args)`")
