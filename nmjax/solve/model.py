"""A problem's functions as a method meets them: of free variables, and with no `aux`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.compiler import derivatives
from nmjax.compiler.staging import parametric
from nmjax.core import trial_args as arguments
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space
from nmjax.core.trial_args import TrialArgs
from nmjax.solve.bounds import Bounds, read_bounds

Loss = Callable[..., jax.Array]


class Model(NamedTuple):
    """Each function takes `(params, *args)`, once the slots in `args` are filled."""

    loss: Any
    args: tuple[Any, ...]
    goal_on: Loss | None = None
    validation: Loss | None = None


def model_of(
    problem: Problem, space: Space, is_gauss_newton: bool = False
) -> tuple[Model, TrialArgs, Bounds | None]:
    """The model, the shapes of one trial's own arguments, and the bounds."""
    bounds = read_bounds(problem.bounds, space)
    args, own = arguments.split(tuple(problem.args))

    def adapted(function: Any, has_aux: bool = False) -> Any:
        is_plain = function is None or (bounds is None and not has_aux)
        return function if is_plain else _Adapted(function, bounds, has_aux, is_gauss_newton)

    model = Model(
        adapted(problem.loss, problem.has_aux),
        args,
        None if problem.goal is None else adapted(problem.goal_on),
        adapted(problem.validation),
    )
    return model, arguments.shapes_of_one(own), bounds


def unit_of(loss: Any) -> Any:
    """A standardised MLP reports its loss in the user's units, which methods should not feel."""
    return getattr(loss, "nmjax_unit", 1)


def aux_of(loss: Any, args: tuple[Any, ...], params: PyTree, own: TrialArgs) -> PyTree:
    """What a loss with `has_aux` returns beside its value."""
    return loss(params, *arguments.filled(args, own))[1]


@parametric
class _Adapted:
    function: Any
    bounds: Bounds | None
    has_aux: bool
    is_gauss_newton: bool

    def __call__(self, free: PyTree, *args: Any) -> Any:
        output = self.function(free if self.bounds is None else self.bounds.params(free), *args)
        if self.has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise TypeError("With `has_aux`, `loss` must return a pair, `(value, aux)`.")
        return output[0] if self.has_aux else output

    @property
    def residuals(self) -> Loss | None:
        return None if getattr(self.function, "residuals", None) is None else self._residuals

    def _residuals(self, free: PyTree, *args: Any) -> jax.Array:
        assert self.bounds is not None
        params = self.bounds.params(free)
        residuals = self.function.residuals(params, *args)
        if not self.is_gauss_newton:
            return residuals
        # On a bound the Jacobian's column vanishes, and all the curvature is the map's. Residuals
        # that are zero, but have slopes, put it back (after Coleman and Li, 1996).
        fixed_free, fixed_params = jax.lax.stop_gradient((free, params))
        _, grad = derivatives.value_and_grad(lambda p: self.function(p, *args), fixed_params)
        bends = self.bounds.bends(fixed_free, grad)
        more = jax.tree.map(
            lambda bend, x, fixed: (jnp.sqrt(jnp.maximum(bend, 0) / 2) * (x - fixed)).ravel(),
            bends,
            free,
            fixed_free,
        )
        return jnp.concatenate([jnp.ravel(residuals), *jax.tree.leaves(more)])

    @property
    def nmjax_unit(self) -> Any:
        return unit_of(self.function)
