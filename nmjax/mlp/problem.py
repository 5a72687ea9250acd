"""A network and its data, as a problem to train and a way to predict."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nmjax import checks
from nmjax.mlp.data import Scaling, as_float64, column_scaling, read_labels, read_table
from nmjax.mlp.losses import CrossEntropy, SquaredError
from nmjax.mlp.network import Activation, Params, check_activation, forward
from nmjax.mlp.starts import INITS
from nmjax.problem import Problem
from nmjax.staging import run_staged


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MlpProblem(Problem):
    """What `mlp_problem` returns. `args` is `(x, y)` after any scaling."""

    loss: Any
    sizes: tuple[int, ...]
    inputs: Scaling
    targets: Scaling
    columns: list[Any] | None
    """The names of the inputs, if they came in a data frame."""
    classes: np.ndarray | None
    """The class that each output stands for, if `y` held labels."""
    is_flat: bool
    """Whether `y` had one axis."""

    def predict(self, params: Params, x: Any) -> Any:
        """Predict for the rows of `x`, in the units, labels and shape of `y`.

        `params` is one network, such as `trials.best.params`, or many, such as `trials.params`, in
        which case the predictions gain a leading trial axis.
        """
        outputs = self.outputs(params, x)
        if self.classes is not None:
            return self.classes[outputs.argmax(axis=-1)]
        return outputs[..., 0] if self.is_flat else outputs

    def outputs(self, params: Params, x: Any) -> Any:
        """Like `predict`, with a column for each output. For labels, they are probabilities."""
        self._check_params(params)
        x = self.inputs.apply(self._read_inputs(x))
        outputs = run_staged(_forward_all, (self.loss.activation, self.loss.output), params, x)
        return self.targets.undo(as_float64(outputs))

    def _read_inputs(self, x: Any) -> Any:
        if self.columns is not None and hasattr(x, "columns") and list(x.columns) != self.columns:
            if missing := [name for name in self.columns if name not in x.columns]:
                raise ValueError(f"`x` lacks the columns {missing}.")
            x = x[self.columns]
        table = read_table("x", x)
        if table.shape[1:] != self.sizes[:1] and (table.ndim, self.sizes[0]) != (1, 1):
            raise ValueError(
                f"`x` must have shape (rows, {self.sizes[0]}), as in training, not {table.shape}."
            )
        return table.reshape(len(table), -1)

    def _check_params(self, params: Params) -> None:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(params)]
        trials = shapes[0][:-2] if shapes else ()
        layers = zip(self.sizes, self.sizes[1:], strict=False)
        if shapes != [trials + shape for layer in layers for shape in (layer, layer[1:])]:
            raise ValueError(
                f"`params` must be a (W, b) pair for each layer of a {self._shape} network, "
                "such as `trials.best.params`."
            )

    @property
    def _shape(self) -> str:
        return "-".join(map(str, self.sizes))

    def __repr__(self) -> str:
        limits = f"goal={self.goal}, max_evals={self.max_evals}"
        return f"MlpProblem({self._shape} network, {len(self.args[0]):,} patterns, {limits})"


def _forward_all(
    activation: Activation, output: Activation, params: Params, x: jax.Array
) -> jax.Array:
    if params[0][0].ndim == 2:
        return forward(params, x, activation, output)
    return jax.vmap(lambda network: _forward_all(activation, output, network, x))(params)


def mlp_problem(
    x: Any,
    y: Any,
    hidden: int | Sequence[int] = (8,),
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    loss: str = "mse",
    init: str = "nguyen_widrow",
    standardize: bool = True,
    goal: float | None = None,
    max_evals: int = 1000,
    gtol: float | None = None,
) -> MlpProblem:
    """The problem of fitting a multilayer perceptron to your data.

    Args:
        x: the inputs, one row for each pattern. With one axis, it is one input.
        y: the targets, likewise. Under cross-entropy, one axis holds class labels, and columns
            hold probabilities.
        hidden: the number of units in each hidden layer. `()` gives a linear model.
        activation: of the hidden layers: "tanh", "logistic", "linear" or a function.
        output: of the output layer, likewise. Under cross-entropy, "linear" gives a softmax over
            the outputs, and "logistic" or a single column gives independent probabilities.
        loss: "sse", the sum of squared errors; "mse", their mean over patterns and outputs; or
            "cross_entropy".
        init: "nguyen_widrow", or "uniform" for U(-1, 1).
        standardize: scale each input to mean 0 and deviation 1, and each target too if the output
            is linear and the loss squared. The loss, `goal` and predictions stay in your units.
        goal: see `Problem`.
        max_evals: see `Problem`.
        gtol: see `Problem`.

    Example:
        >>> import nmjax, numpy as np
        >>> x = np.linspace(0, 3, 30)
        >>> problem = nmjax.mlp_problem(x, 100 * np.sin(x), hidden=(4,), goal=0.5)
        >>> trials = nmjax.run_trials(problem, trials=50)
        >>> print(problem.predict(trials.best.params, [0.52, 1.57]).round(-1))
        [ 50. 100.]
    """
    check_activation("activation", activation)
    check_activation("output", output)
    checks.choice("loss", loss, dict.fromkeys(["sse", "mse", "cross_entropy"]))
    draw = checks.choice("init", init, INITS)
    widths = [checks.whole_number("hidden", width, 1) for width in np.atleast_1d(hidden).tolist()]

    columns = list(x.columns) if hasattr(x, "columns") else None
    x, classes = read_table("x", x), None
    if loss == "cross_entropy" and np.ndim(y) == 1:
        classes, y = read_labels("y", y)
    y = read_table("y", y)
    if len(x) != len(y):
        raise ValueError(
            f"`x` has {len(x)} rows but `y` has {len(y)}. Each needs one row for each pattern."
        )
    is_flat = y.ndim == 1
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)

    scales_targets = standardize and output == "linear" and loss != "cross_entropy"
    inputs, targets = column_scaling(x, standardize), column_scaling(y, scales_targets)
    x, y = inputs.apply(x), targets.apply(y)
    sizes = (x.shape[1], *widths, y.shape[1])

    objective: SquaredError | CrossEntropy
    if loss == "cross_entropy":
        objective = _cross_entropy(y, activation, output)
    elif scales_targets:
        objective = SquaredError(
            activation, output, loss == "mse", targets.scale, _loss_unit(targets)
        )
    else:
        objective = SquaredError(activation, output, loss == "mse")
    return MlpProblem(
        loss=objective,
        init=draw(sizes, activation, x),
        args=(x, y),
        goal=goal,
        max_evals=max_evals,
        gtol=gtol,
        sizes=sizes,
        inputs=inputs,
        targets=targets,
        columns=columns,
        classes=classes,
        is_flat=is_flat,
    )


def _loss_unit(targets: Scaling) -> float:
    """The variance of the targets, which is the mean squared error of predicting their mean."""
    unit = float(np.mean(targets.scale**2)) if targets.scale.any() else 1.0
    if not jax.config.read("jax_enable_x64") and not 1e-28 < unit < 1e28:
        raise ValueError(
            f"`y` varies by about {unit**0.5:.0e}, so float32 cannot hold its squared errors. "
            'Change its units, or call `jax.config.update("jax_enable_x64", True)` first.'
        )
    return unit


def _cross_entropy(y: np.ndarray, activation: Activation, output: Activation) -> CrossEntropy:
    if output not in ("linear", "logistic"):
        raise ValueError(
            f"Under cross-entropy `output` must be 'linear' or 'logistic', not {output!r}."
        )
    is_softmax = output == "linear" and y.shape[1] > 1
    if y.min() < 0 or y.max() > 1:
        raise ValueError(
            "Under cross-entropy, `y` must hold probabilities, or have one axis of labels."
        )
    if is_softmax and not np.allclose(y.sum(axis=1), 1, atol=1e-3):
        raise ValueError(
            "Each row of `y` must sum to 1. For independent outputs, use `output='logistic'`."
        )
    return CrossEntropy(activation, is_softmax)
