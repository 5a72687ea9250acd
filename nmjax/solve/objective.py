"""A user's loss as a function of flat weights, with the derivatives that a rule needs."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler import derivatives
from nmjax.compiler.staging import Program
from nmjax.core import checks
from nmjax.core.space import PyTree, Space
from nmjax.core.trial_args import TrialArgs, filled
from nmjax.methods.protocol import Evaluation, ResidualSpace, nan_unless_finite
from nmjax.solve.bounds import Coordinates
from nmjax.solve.loss import loss_traits


class Model(NamedTuple):
    """What to compute at each point. Each function takes `(params, *args)`."""

    loss: Any
    coordinates: Coordinates
    needs: tuple[str, ...] = ("grad",)
    args: tuple[Any, ...] = ()
    """With a `Slot` in place of each of a trial's own arguments."""
    has_aux: bool = False
    goal_on: Callable[..., jax.Array] | None = None
    validation: Callable[..., jax.Array] | None = None
    unit: float = 1
    is_gauss_newton: bool = False
    """Whether the rule takes its curvature from the Jacobian. See `Bounds.chain_rule`."""


class Measurement(NamedTuple):
    """All that is computed at one point."""

    value: jax.Array
    """The loss, in the user's units."""
    for_rule: dict[str, jax.Array]
    """The fields of an `Evaluation`, by name."""
    goal_value: jax.Array | None
    """What the goal is on, if that is not the loss."""
    validation: jax.Array | None


class Objective(NamedTuple):
    """A model, ready for the loop."""

    measure: Callable[[jax.Array, TrialArgs], Measurement]
    coordinates: Coordinates
    unit: float
    value_dtype: np.dtype
    validation_dtype: np.dtype | None

    @classmethod
    def of(cls, model: Model, traced: Program | None = None) -> "Objective":
        """`traced` is `measure` of this model, if that has been staged. Otherwise it runs as is."""
        plain, coordinates = functools.partial(measure, model), model.coordinates
        shapes = traced.output if traced else jax.eval_shape(plain, coordinates.space.weights, ())
        if (residuals := shapes.for_rule.get("residuals")) is not None:
            space = ResidualSpace(**vars(coordinates.space), num_residuals=residuals.size)
            coordinates = coordinates._replace(space=space)
        validation_dtype = None if shapes.validation is None else shapes.validation.dtype
        return cls(traced or plain, coordinates, model.unit, shapes.value.dtype, validation_dtype)

    @property
    def space(self) -> Space:
        return self.coordinates.space

    def evaluation(
        self, weights: jax.Array, trial_args: TrialArgs, measurement: Measurement
    ) -> Evaluation:
        """What a rule is told of a measurement."""
        parts: dict[str, Any] = dict(measurement.for_rule)
        value = nan_unless_finite(parts.pop("value"), *parts.values())
        value_fn = functools.partial(self._value, trial_args)
        unit = jnp.asarray(self.unit, value.dtype)
        return Evaluation(weights, value, space=self.space, value_fn=value_fn, unit=unit, **parts)

    def _value(self, trial_args: TrialArgs, params: PyTree) -> jax.Array:
        """The loss as a rule sees it. Its derivative is the gradient that `measure` computes."""

        @jax.custom_jvp
        def value(weights: jax.Array, trial_args: TrialArgs) -> jax.Array:
            return self.measure(weights, trial_args).for_rule["value"]

        @value.defjvp
        def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
            parts = self.measure(*primals).for_rule
            return parts["value"], jnp.sum(parts["grad"] * tangents[0])

        return value(self.space.ravel(params), trial_args)


def full_precision() -> AbstractContextManager[Any]:
    """Within this, matrix products keep every bit, unless the user has asked for fewer.

    By default GPUs and TPUs drop bits from float32 products, which ruins curvature estimates.
    """
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def measure(model: Model, weights: jax.Array, trial_args: TrialArgs) -> Measurement:
    """Compute everything in one function, so that XLA shares the forward pass."""
    space, args = model.coordinates.space, filled(model.args, trial_args)

    def gradient(weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        # Differentiating by leaf and then joining is faster than differentiating through slices.
        value, by_leaf = derivatives.value_and_grad(
            lambda free: scalar_loss(model, free, *trial_args),
            space.unravel(weights),
            scale=1 / model.unit,
        )
        grad = space.ravel(by_leaf)
        return grad, (value, grad)

    parts: dict[str, jax.Array] = {}
    if "jacobian" in model.needs:
        value, parts = _linearized(model, args, weights)
    elif "residuals" in model.needs:
        residuals = _flat_residuals(model.loss, model.coordinates.params(weights), args)
        parts["residuals"] = residuals / model.unit**0.5
    if "hessian" in model.needs:
        parts["hessian"], (value, parts["grad"]) = derivatives.hessian(gradient, weights)
    elif "grad" not in parts:
        _, (value, parts["grad"]) = gradient(weights)
    parts["value"] = value / model.unit

    def scalar(name: str, function: Any) -> jax.Array | None:
        if function is None:
            return None
        number = function(model.coordinates.params(weights), *args)
        if isinstance(number, jax.Array) and jnp.issubdtype(number.dtype, jnp.integer):
            number = number.astype(value.dtype)  # such as a count of errors
        return checks.scalar_loss(name, number)

    return Measurement(
        value,
        {name: part.astype(space.dtype) for name, part in parts.items()},
        scalar("goal_on", model.goal_on),
        scalar("validation", model.validation),
    )


def scalar_loss(model: Model, free: PyTree, *trial_args: Any) -> jax.Array:
    """The loss of the free variables, which are the params unless there are bounds."""
    value, _ = value_and_aux(model, model.coordinates.bounded(free), trial_args)
    return checks.scalar_loss("loss", value)


def value_and_aux(model: Model, params: PyTree, trial_args: TrialArgs) -> tuple[Any, PyTree]:
    """Call the user's loss."""
    output = model.loss(params, *filled(model.args, trial_args))
    if model.has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise TypeError("With `has_aux`, `loss` must return a pair, `(value, aux)`.")
    return tuple(output) if model.has_aux else (output, None)


def _flat_residuals(loss: Any, params: PyTree, args: tuple[Any, ...]) -> jax.Array:
    if (function := loss_traits(loss).residuals) is None:
        raise TypeError(
            "This method needs residuals. Give `loss` as `nmjax.SumOfSquares(residuals)`, "
            "or use an MLP with a squared loss."
        )
    residuals = function(params, *args)
    if not isinstance(residuals, jax.Array | np.ndarray | np.generic | float):
        raise TypeError(
            f"`residuals` must return one array, not a {type(residuals).__name__}. "
            "Join the parts with `jnp.concatenate` or `jnp.stack`."
        )
    flat = jnp.asarray(residuals).ravel()
    if not (flat.size and jnp.issubdtype(flat.dtype, jnp.floating)):
        raise TypeError(
            f"`residuals` must return real floating-point numbers, not {flat.size} of {flat.dtype}."
        )
    return flat


def _linearized(
    model: Model, args: tuple[Any, ...], weights: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The loss, with its residuals, their Jacobian and its gradient, all from one pass."""
    space, bounds = model.coordinates
    point = weights if bounds is None else space.ravel(model.coordinates.params(weights))
    residuals, push = jax.linearize(
        lambda point: _flat_residuals(model.loss, space.unravel(point), args), point
    )
    extra_rows = len(weights) if bounds is not None and model.is_gauss_newton else 0
    derivatives.check_fits_in_memory(len(residuals) + extra_rows, weights)
    jacobian = loss_traits(model.loss).jacobian
    if jacobian is not None and (by_leaf := jacobian(space.unravel(point), *args)) is not None:
        columns = jax.vmap(space.ravel, -1, -1)(by_leaf)
    else:
        columns = derivatives.jacobian_columns(push, point, residuals)
    if bounds is not None:
        residuals, columns = bounds.chain_rule(
            space, weights, residuals, columns, model.is_gauss_newton
        )
    value = jnp.sum(jnp.square(residuals))
    residuals, columns = (
        (part / model.unit**0.5).astype(space.dtype) for part in (residuals, columns)
    )
    return value, {"residuals": residuals, "jacobian": columns.T, "grad": 2 * (columns @ residuals)}
