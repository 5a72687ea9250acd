"""The backpropagation family: the papers' baselines that have a learning rate to tune.

Rates multiply the gradient of the loss that you give. Plagianakos, Magoulas and Vrahatis (2002)
report a sum of squares but step on the gradient of half of it, so halve their rates.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core import checks
from nmjax.core.space import PyTree
from nmjax.methods.directions.gradient import SteepestDescent
from nmjax.methods.line_rule import line_method
from nmjax.methods.method import Method
from nmjax.methods.plain_rule import PlainRule
from nmjax.methods.searches.vogl import VoglSearch


def bp(learning_rate: float = 0.1) -> Method:
    """Batch backpropagation: step by -learning_rate g. It is `optax.sgd`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), nmjax.bp(0.25), max_evals=3).params)
        [2.25 2.25]

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eq. 3.
    """
    return Method.of(PlainRule(_sgd, (checks.learning_rate(learning_rate),)))


def bpm(
    learning_rate: float = 0.1, momentum: float = 0.9, *, max_ratio: float | None = 1.04
) -> Method:
    """Backpropagation with momentum m: try the step -(1 - m) learning_rate g + m s.

    Args:
        max_ratio: a step that raises the loss past this multiple of itself is undone, and
            -learning_rate g is tried. If that fails too, the run has stalled. The paper does not
            state this rule, but its tables need it. None takes every step, and needs no `value_fn`.

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eq. 15.
    """
    if max_ratio is not None:
        return abp(learning_rate, momentum, max_ratio=max_ratio, increase=1.0, decrease=1.0)
    settings = checks.learning_rate(learning_rate), checks.momentum(momentum)
    return Method.of(PlainRule(_averaged_sgd, settings))


def abp(
    learning_rate: float = 0.1,
    momentum: float = 0.0,
    *,
    max_ratio: float = 1.04,
    increase: float = 1.05,
    decrease: float = 0.7,
) -> Method:
    """Adaptive backpropagation: a rate that starts at `learning_rate` and then moves.

    The rate is multiplied by `increase` after a step that lowers the loss, and by `decrease` after
    one that is undone. The papers use no momentum; see `bpm` for that and for `max_ratio`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> for method in nmjax.bpm(20.0), nmjax.abp(20.0):
        ...     print(nmjax.minimize(loss, jnp.zeros(2), method, goal=1e-6).status)
        stalled
        goal_met

    Reference:
        Vogl et al. (1988), as given by Plagianakos, Magoulas and Vrahatis (2002), section V-A.
    """
    search = VoglSearch(
        checks.momentum(momentum),
        checks.real_number("max_ratio", max_ratio, at_least=1),
        checks.real_number("increase", increase, at_least=1),
        checks.real_number("decrease", decrease, above=0, at_most=1),
    )
    return line_method(SteepestDescent(checks.learning_rate(learning_rate)), search)


def mbp(learning_rate: float = 0.1, momentum: float = 0.7) -> Method:
    """Backpropagation with momentum m, in the form -learning_rate g + m s. It is `optax.sgd`.

    Reference:
        Petalas and Vrahatis, "Trajectory methods for supervised learning", section 3.
    """
    return Method.of(
        PlainRule(_sgd, (checks.learning_rate(learning_rate), checks.momentum(momentum)))
    )


def smbp(
    learning_rate: float = 0.1, momentum: float = 0.7, second_momentum: float | None = None
) -> Method:
    """Second-order momentum: the step of `mbp`, plus `second_momentum` times the step before last.

    Args:
        second_momentum: the paper does not give it. The default is (momentum - 1) / 3.

    Reference:
        Pearlmutter (1991), as run by Petalas and Vrahatis.
    """
    momentum = checks.momentum(momentum)
    if second_momentum is None:
        second_momentum = (momentum - 1) / 3
    second_momentum = checks.real_number("second_momentum", second_momentum, above=-1)
    # If the sum is 1 or more, the steps do not die away even where the gradient is zero.
    checks.real_number("momentum + second_momentum", momentum + second_momentum, below=1)
    settings = checks.learning_rate(learning_rate), momentum, second_momentum
    return Method.of(PlainRule(_second_order_sgd, settings))


def partan(learning_rate: float = 0.1, acceleration: float = 0.8) -> Method:
    """Parallel tangents: a gradient step to z, then on to z + acceleration (z - the last iterate).

    z is not evaluated, so this is `mbp` with the rate (1 + acceleration) learning_rate.

    Reference:
        Petalas and Vrahatis, "Trajectory methods for supervised learning", section 3.
    """
    acceleration = checks.real_number("acceleration", acceleration, at_least=0, below=1)
    return mbp((1 + acceleration) * checks.learning_rate(learning_rate), acceleration)


class WeightDecay(NamedTuple):
    """The penalty strength * sum(|w|^power) / power."""

    strength: float
    power: float

    def __call__(self, params: PyTree) -> jax.Array:
        powers = jax.tree.map(lambda leaf: jnp.abs(leaf) ** self.power, params)
        return self.strength * optax.tree.sum(powers) / self.power


def bpwd(
    learning_rate: float = 0.1,
    weight_decay: float = 0.01,
    *,
    power: float = 2.0,
    momentum: float = 0.0,
) -> Method:
    """Backpropagation with weight decay: `mbp` on E + weight_decay sum(|w|^power) / power.

    A run converges on that sum, and returns the iterate at which it was lowest. `value` and `goal`
    are still of E alone. Inside an Optax chain, `minimize` cannot see the penalty, so add it to
    your loss instead. Like `optax.adamw`, it moves every weight: put `optax.freeze` after it.

    Args:
        power: 2 is the usual decay, and 4 that of the MONK's report (Thrun et al., 1991).

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.full(2, 3.0), nmjax.bpwd(0.1, 1.0)).params.round(2))
        [2. 2.]
    """
    decay: Any = WeightDecay(
        checks.real_number("weight_decay", weight_decay, at_least=0),
        checks.real_number("power", power, above=1),
    )
    settings = checks.learning_rate(learning_rate), checks.momentum(momentum)
    return Method.of(PlainRule(_sgd, settings, added_to_loss=decay))


def _sgd(learning_rate: float, momentum: float | None = None) -> optax.GradientTransformation:
    # Staging skips tracing only for nmjax's own functions, so `optax.sgd` is wrapped in one.
    return optax.sgd(learning_rate, momentum)


def _averaged_sgd(learning_rate: float, momentum: float) -> optax.GradientTransformation:
    return optax.chain(optax.sgd(learning_rate), optax.ema(momentum, debias=False))


class SecondOrderState(NamedTuple):
    """The last two steps of `smbp`."""

    last: PyTree
    before_last: PyTree


def _second_order_sgd(
    learning_rate: float, momentum: float, second_momentum: float
) -> optax.GradientTransformation:
    def init(params: PyTree) -> SecondOrderState:
        return SecondOrderState(optax.tree.zeros_like(params), optax.tree.zeros_like(params))

    def update(
        updates: PyTree, state: SecondOrderState, params: PyTree = None
    ) -> tuple[PyTree, SecondOrderState]:
        step = optax.tree.add_scale(updates, momentum, state.last)
        step = optax.tree.add_scale(step, second_momentum, state.before_last)
        return step, SecondOrderState(step, state.last)

    return optax.chain(optax.sgd(learning_rate), optax.GradientTransformation(init, update))
