"""The monotone searches and baselines of Plagianakos, Magoulas and Vrahatis (2002).

They are meant for smooth losses, and may stall on a crease.
"""

import optax

from nmjax.core import checks
from nmjax.methods.line_rule import line_method
from nmjax.methods.method import Method
from nmjax.methods.named.nonmonotone import INITIAL_RATE, Formula, nmbbp, nmbpvs
from nmjax.methods.protocol import Direction
from nmjax.methods.searches.goldstein import GoldsteinSearch
from nmjax.methods.searches.polak import PolakSearch
from nmjax.methods.searches.wolfe import WolfeSearch


def bbp(
    *, initial_rate: float = INITIAL_RATE, formula: Formula = "bb1", store_grad: bool = False
) -> Method:
    """Barzilai-Borwein backpropagation under Armijo's monotone test: `nmbbp(horizon=0)`."""
    return nmbbp(horizon=0, initial_rate=initial_rate, formula=formula, store_grad=store_grad)


def bpvs(*, initial_rate: float = INITIAL_RATE, store_grad: bool = False) -> Method:
    """Backpropagation with variable stepsize under Armijo's monotone test: `nmbpvs(horizon=0)`."""
    return nmbpvs(horizon=0, initial_rate=initial_rate, store_grad=store_grad)


def wolfe(
    transform: optax.GradientTransformation | Direction,
    *,
    slope_rtol: float = 1e-4,
    curv_rtol: float = 0.9,
    strong: bool = False,
    store_grad: bool = False,
) -> Method:
    """Scale any optimiser's updates d by a step size t that meets the Wolfe conditions,

        E(w + t d) - E <= slope_rtol t <g, d>   and   <g(w + t d), d> >= curv_rtol <g, d>.

    Each point takes a gradient. An uphill d is replaced by -g. If no t meets both conditions, as
    at a kink, one that meets the first is taken.

    Args:
        transform: an Optax optimiser, or a `nmjax.methods.Direction`.
        slope_rtol: the paper's sigma_1.
        curv_rtol: the paper's sigma_2, above `slope_rtol` and below 1.
        strong: also bound the new slope from above, by -curv_rtol <g, d>.
        store_grad: see `nonmonotone`.

    Example:
        >>> import jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), nmjax.wolfe(optax.sgd(50.0))).status)
        converged

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eqs. 5 and 6.
    """
    search = WolfeSearch(
        *checks.rising_fractions(slope_rtol=slope_rtol, curv_rtol=curv_rtol),
        checks.flag("strong", strong),
    )
    return line_method(transform, search, store_grad)


def goldstein(
    transform: optax.GradientTransformation | Direction,
    *,
    slope_rtol: float = 0.25,
    max_slope_rtol: float = 0.75,
    store_grad: bool = False,
) -> Method:
    """Scale any optimiser's updates d by a step size t that meets the Goldstein conditions,

        max_slope_rtol t <g, d> <= E(w + t d) - E <= slope_rtol t <g, d>.

    It is like `wolfe`, but its trials need values alone. Near a minimum whose loss is not zero,
    rounding hides the decrease from any monotone search on values. Such a search finds about half
    of the digits of the params, and may end as `stalled`.

    Example:
        >>> import jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), nmjax.goldstein(optax.sgd(1e-3))).status)
        converged

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eqs. 5 and 7.
    """
    bounds = checks.rising_fractions(slope_rtol=slope_rtol, max_slope_rtol=max_slope_rtol)
    return line_method(transform, GoldsteinSearch(*bounds), store_grad)


def polak(
    transform: optax.GradientTransformation | Direction,
    *,
    slope_rtol: float = 1 / 3,
    factor: float = 0.5,
    store_grad: bool = False,
) -> Method:
    """Scale any optimiser's updates d by a whole power t of `factor`, positive or negative, with

        E(w + t d) - E <= slope_rtol t <g, d>,   while t / factor is too long for that.

    Each search begins at the last t, and needs values alone. An uphill d is replaced by -g. On a
    parabola, the defaults land within a third of the way to its minimum.

    Example:
        >>> import jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(2), nmjax.polak(optax.sgd(1e-3))).status)
        converged

    Reference:
        Plagianakos, Magoulas and Vrahatis (2002), eqs. 8 and 9, with alpha and beta.
    """
    search = PolakSearch(
        checks.real_number("slope_rtol", slope_rtol, above=0, below=1),
        checks.real_number("factor", factor, above=0, below=1),
    )
    return line_method(transform, search, store_grad)
