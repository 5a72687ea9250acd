"""The methods of Plagianakos, Magoulas and Vrahatis (2002), and their pieces as Optax transforms.

Reference: V. P. Plagianakos, G. D. Magoulas and M. N. Vrahatis, "Deterministic nonmonotone
strategies for effective training of multilayer perceptrons", IEEE Trans. Neural Networks 13(6).
"""

from typing import Literal

import optax

from nmjax.core import checks
from nmjax.methods.directions.gradient import (
    BarzilaiBorwein,
    HeavyBall,
    Lipschitz,
    ShortBarzilaiBorwein,
)
from nmjax.methods.line_rule import line_method
from nmjax.methods.method import Method
from nmjax.methods.optax_driver import scale_by_direction, scale_by_search
from nmjax.methods.protocol import Direction
from nmjax.methods.searches.horizon import (
    PAPER_HORIZON,
    AdaptiveHorizon,
    AveragedHorizon,
    make_horizon,
)
from nmjax.methods.searches.nonmonotone import NonmonotoneSearch

Horizon = int | Literal["adaptive", "average"] | AdaptiveHorizon | AveragedHorizon
Formula = Literal["bb1", "bb2", "abbmin"]

INITIAL_RATE = 0.1
_SLOPE_RTOL = 1e-5  # the paper's gamma
_MAX_BACKTRACKING_STEPS = 128


def nmbbp(
    *,
    horizon: Horizon = PAPER_HORIZON,
    initial_rate: float = INITIAL_RATE,
    formula: Formula = "bb1",
    store_grad: bool = False,
) -> Method:
    """Nonmonotone Barzilai-Borwein backpropagation: try the step -g <s, s> / <s, y>.

    Args:
        horizon: see `nonmonotone`.
        initial_rate: the rate of the first step. The paper gives none, and takes that step
            untested. Here it is tested and halved like any other.
        formula: "bb1" is the paper's rate. "bb2" is the shorter <s, y> / <y, y>. "abbmin" takes the
            least of the last ten short rates, unless the newest is within 20% of the long one.
            It should not follow gradient clipping.
        store_grad: see `nonmonotone`.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> opt, params = nmjax.nmbbp(), jnp.zeros(2)
        >>> state = opt.init(params)
        >>> for _ in range(2):
        ...     value, grad = jax.value_and_grad(loss)(params)
        ...     updates, state = opt.update(
        ...         grad, state, params, value=value, grad=grad, value_fn=loss)
        ...     params = optax.apply_updates(params, updates)
        >>> print(jnp.allclose(params, 3.0))
        True

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eq. 17; Barzilai and Borwein (1988);
        Frassoldati, Zanni and Zanghirati (2008).
    """
    direction = _barzilai_borwein(initial_rate, formula)
    return nonmonotone(direction, horizon=horizon, store_grad=store_grad)


def nmbpvs(
    *,
    horizon: Horizon = PAPER_HORIZON,
    initial_rate: float = INITIAL_RATE,
    store_grad: bool = False,
) -> Method:
    """Nonmonotone backpropagation with variable stepsize: try the step -g |s| / (2 |y|).

    For the arguments, see `nmbbp`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), nmjax.nmbpvs()).status)
        converged

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eq. 16.
    """
    return nonmonotone(Lipschitz(_check_rate(initial_rate)), horizon=horizon, store_grad=store_grad)


def nmbpm(
    learning_rate: float = 0.1,
    momentum: float = 0.9,
    *,
    horizon: Horizon = PAPER_HORIZON,
    store_grad: bool = False,
) -> Method:
    """Nonmonotone backpropagation with momentum m: try the step -(1 - m) learning_rate g + m s.

    s is the step really taken, so backtracking also damps the momentum. See `nonmonotone` for
    `horizon` and `store_grad`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> method = nmjax.nmbpm(learning_rate=0.4, momentum=0.9)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), method, goal=1e-6).status)
        goal_met

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eq. 15.
    """
    return nonmonotone(_heavy_ball(learning_rate, momentum), horizon=horizon, store_grad=store_grad)


def nonmonotone(
    transform: optax.GradientTransformation | Direction,
    *,
    horizon: Horizon = PAPER_HORIZON,
    slope_rtol: float = _SLOPE_RTOL,
    max_backtracking_steps: int = _MAX_BACKTRACKING_STEPS,
    store_grad: bool = False,
) -> Method:
    """Scale any optimiser's updates d by a step size t, which is halved from 1 until

        E(w + t d) <= max(the current E and the `horizon` before it) + slope_rtol t <g, d>.

    A point whose loss is NaN or infinite fails. An uphill d must get under the maximum itself, and
    is replaced by -g of the same length if it still fails after ten halvings.

    The test stops a run from diverging, but does not make a bad rate good. If the rate is far too
    high, a long horizon keeps accepting steps that overshoot, and a short one converges sooner.

    Args:
        transform: an Optax optimiser, or a `nmjax.methods.Direction`.
        horizon: 0 gives Armijo's monotone rule. `"adaptive"` starts at 10 and moves within 1..10:
            up after two falls of |y| / |s| in a row, and down after two rises. For another start
            or limit, give `nmjax.methods.AdaptiveHorizon(longest, first)`. `"average"` puts Zhang
            and Hager's mean of all past values, each weighted by 0.85 ** age, in place of the
            maximum. For another decay, give `nmjax.methods.AveragedHorizon(decay)`.
        slope_rtol: the paper's gamma.
        max_backtracking_steps: after this many halvings, the search gives up and does not move.
        store_grad: keep the next gradient in the state, for `optax.value_and_grad_from_state`.

    Example:
        >>> import jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> for method in optax.sgd(50.0), nmjax.nonmonotone(optax.sgd(50.0), horizon=1):
        ...     print(nmjax.minimize(loss, jnp.zeros(2), method, goal=1e-6).status)
        non_finite
        goal_met

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eqs. 10 and 13; Zhang and Hager (2004).
    """
    return line_method(transform, _search(horizon, slope_rtol, max_backtracking_steps), store_grad)


def scale_by_nonmonotone_linesearch(
    horizon: Horizon = PAPER_HORIZON,
    *,
    slope_rtol: float = _SLOPE_RTOL,
    max_backtracking_steps: int = _MAX_BACKTRACKING_STEPS,
    store_grad: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """The search of `nonmonotone`, with the same arguments, as the last link of a chain.

    Example:
        >>> import nmjax, optax
        >>> same_steps_as_nmbbp = optax.chain(
        ...     nmjax.scale_by_barzilai_borwein(),
        ...     optax.scale(-1),
        ...     nmjax.scale_by_nonmonotone_linesearch(horizon=10),
        ... )
    """
    return scale_by_search(
        _search(horizon, slope_rtol, max_backtracking_steps), store_grad=store_grad
    )


def scale_by_barzilai_borwein(
    initial_rate: float = INITIAL_RATE, *, formula: Formula = "bb1"
) -> optax.GradientTransformation:
    """Scale gradients by <s, s> / <s, y>, or by another `formula`: the direction of `nmbbp`."""
    return scale_by_direction(_barzilai_borwein(initial_rate, formula))


def scale_by_lipschitz(initial_rate: float = INITIAL_RATE) -> optax.GradientTransformation:
    """Scale gradients by |s| / (2 |y|): the direction of `nmbpvs`."""
    return scale_by_direction(Lipschitz(_check_rate(initial_rate)))


def scale_by_heavy_ball(
    learning_rate: float = 0.1, momentum: float = 0.9
) -> optax.GradientTransformation:
    """Turn gradients into (1 - momentum) learning_rate g - momentum s: the direction of `nmbpm`."""
    return scale_by_direction(_heavy_ball(learning_rate, momentum))


def _check_rate(initial_rate: float) -> float:
    return checks.real_number("initial_rate", initial_rate, above=0)


def _barzilai_borwein(initial_rate: float, formula: Formula) -> Direction:
    rate = _check_rate(initial_rate)
    directions: dict[str, Direction] = {
        "bb1": BarzilaiBorwein(rate),
        "bb2": ShortBarzilaiBorwein(rate),
        "abbmin": ShortBarzilaiBorwein(rate, memory=10, threshold=0.8),
    }
    return checks.choice("formula", formula, directions)


def _heavy_ball(learning_rate: float, momentum: float) -> HeavyBall:
    return HeavyBall(checks.learning_rate(learning_rate), checks.momentum(momentum))


def _search(horizon: Horizon, slope_rtol: float, max_backtracking_steps: int) -> NonmonotoneSearch:
    return NonmonotoneSearch(
        make_horizon(horizon),
        checks.real_number("slope_rtol", slope_rtol, at_least=0, below=1),
        checks.real_number("max_backtracking_steps", max_backtracking_steps, at_least=0),
    )
