"""From a user's tables and settings to an `MlpProblem`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nmjax.core import checks
from nmjax.core.problem import PATIENCE
from nmjax.core.trial_args import PerTrial
from nmjax.mlp.classes import Coding, are_labels, read_labels, two_valued_coding
from nmjax.mlp.losses import CrossEntropy, HeldOut, SquaredError
from nmjax.mlp.network import Activation, check_activation
from nmjax.mlp.problem import MlpProblem
from nmjax.mlp.scaling import Scaling, fit_scaling
from nmjax.mlp.starts import NguyenWidrow, Uniform
from nmjax.mlp.tables import check_paired, column_names, read_table, read_weights


def mlp_problem(
    x: Any,
    y: Any,
    hidden: int | Sequence[int] = (8,),
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    loss: str | None = None,
    init: str = "nguyen_widrow",
    standardize: bool = True,
    goal: float | None = None,
    max_evals: int = 1000,
    gtol: float | None = None,
    goal_on: str = "loss",
    test: tuple[Any, Any] | None = None,
    weight_decay: float = 0.0,
    sample_weight: Any = None,
    validation: tuple[Any, Any] | float | None = None,
    patience: int = PATIENCE,
    bounds: tuple[Any, Any] | None = None,
) -> MlpProblem:
    """The problem of fitting a multilayer perceptron to your data.

    Args:
        x: the inputs, one row for each pattern. With one axis, it is one input.
        y: the targets, likewise. Strings and categories are class labels. Under cross-entropy, so
            are numbers along one axis, while a `y` with columns holds probabilities.
        hidden: the number of units in each hidden layer. `()` gives a linear model.
        activation: of the hidden layers: "tanh", "logistic", "relu", "linear" or a function.
        output: of the output layer, likewise. Under cross-entropy, "linear" gives a softmax over
            the outputs, and "logistic" or a single column gives independent probabilities.
        loss: "sse", the sum of squared errors; "mse", their mean over patterns and outputs; or
            "cross_entropy". If not given: "cross_entropy" for labels, and else "mse".
        init: "nguyen_widrow", or "uniform" for U(-1, 1).
        standardize: scale each input to mean 0 and deviation 1, and each target too if the output
            is linear and the loss squared. The loss, `goal` and predictions stay in your units,
            so the loss favours the targets that vary most. A constant input is ignored.
        goal: see `Problem`.
        max_evals: see `Problem`.
        gtol: see `Problem`.
        goal_on: "loss", or "error_rate" for the fraction of patterns put in the wrong class.
        test: held-out `(x, y)`, for `score`. It plays no part in training.
        weight_decay: adds this times the sum of the squared weights, biases apart, to the loss.
            It is scaled as if standardised targets had a variance of 1. `value` and `goal` include
            the penalty, and `score` does not.
        sample_weight: how much each pattern counts: 2 is as if it were there twice, and 0 as if it
            were absent. `per_trial` of such rows gives bootstraps and folds, which share one
            scaling, from their mean.
        validation: held-out `(x, y)`, or the fraction of the rows to hold out. Each trial stops
            once the loss on them has not fallen in `patience` evaluations, and goes back to where
            it was lowest.
        patience: see `Problem`.
        bounds: see `Problem`.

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
    has_labels = are_labels(y)
    loss = ("cross_entropy" if has_labels else "mse") if loss is None else loss
    checks.choice("loss", loss, dict.fromkeys(["sse", "mse", "cross_entropy"]))
    is_uniform = checks.choice("init", init, {"nguyen_widrow": False, "uniform": True})
    widths = [checks.whole_number("hidden", width, 1) for width in np.atleast_1d(hidden).tolist()]
    decay = checks.real_number("weight_decay", weight_decay, at_least=0) or None

    columns, target_columns = column_names(x), column_names(y)
    x, classes = read_table("x", x), None
    if has_labels or (loss == "cross_entropy" and np.ndim(y) == 1):
        (classes, y), target_columns = read_labels("y", y), None
    y = read_table("y", y)
    check_paired("x", x, "y", y)
    is_flat = y.ndim == 1
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)

    weight = np.ones(len(x)) if sample_weight is None else read_weights(sample_weight, len(x))
    if loss != "sse":  # A mean depends only on the weights' ratios, and those fit in float32.
        weight = weight / weight.max()
    mean_weight = np.atleast_2d(weight).mean(axis=0)
    is_used, is_held_out = mean_weight > 0, np.zeros(len(x), bool)
    if np.isscalar(validation):
        is_held_out[is_used] = _choose_held_out(validation, y[is_used], classes is not None)
    is_trained = is_used & ~is_held_out

    scales_targets = (
        standardize and output == "linear" and loss != "cross_entropy" and classes is None
    )
    inputs = fit_scaling(x[is_trained], mean_weight[is_trained], standardize)
    targets = fit_scaling(y[is_trained], mean_weight[is_trained], scales_targets)

    objective: SquaredError | CrossEntropy
    coding: Coding | None
    if loss == "cross_entropy":
        objective = _cross_entropy(y, activation, output)
        coding = Coding(0.0, 1.0, is_exclusive=objective.is_softmax, is_soft=True)
    else:
        units = (targets.scale, _mean_variance(targets)) if scales_targets else ()
        objective = SquaredError(activation, output, loss == "mse", *units)
        coding = two_valued_coding(y[is_used])
    x, y = inputs.apply(x), targets.apply(y)

    def loss_args(rows: np.ndarray, weight: np.ndarray) -> tuple[Any, ...]:
        if sample_weight is None:
            return x[rows], y[rows]
        return x[rows], y[rows], PerTrial(weight[:, rows]) if weight.ndim == 2 else weight[rows]

    held_out: Any = validation
    if np.isscalar(validation):
        held_out = HeldOut(objective, loss_args(is_held_out, mean_weight))
    sizes = (x.shape[1], *widths, y.shape[1])
    draw = Uniform(sizes) if is_uniform else NguyenWidrow.over(x[is_trained], sizes, activation)
    return MlpProblem(
        loss=dataclasses.replace(objective, weight_decay=decay),
        init=draw,
        args=loss_args(is_trained, weight),
        goal=goal,
        max_evals=max_evals,
        gtol=gtol,
        goal_on=goal_on,
        sizes=sizes,
        inputs=inputs,
        targets=targets,
        columns=columns,
        classes=classes,
        is_flat=is_flat,
        target_columns=target_columns,
        coding=coding,
        test=test,
        validation=held_out,
        patience=patience,
        bounds=bounds,
    )


def _choose_held_out(fraction: Any, y: np.ndarray, is_one_hot: bool) -> np.ndarray:
    """A stratified sample with a fixed seed. Each class keeps at least one row for training."""
    fraction = checks.real_number("validation", fraction, above=0, below=1)
    shuffled, is_held = np.random.default_rng(0).permutation(len(y)), np.zeros(len(y), bool)
    for is_in_group in y.T > 0 if is_one_hot else np.ones((1, len(y)), bool):
        group = shuffled[is_in_group[shuffled]]
        is_held[group[: min(round(fraction * len(group)), len(group) - 1)]] = True
    if not is_held.any():
        raise ValueError(f"A `validation` of {fraction} holds out none of these {len(y)} rows.")
    return is_held


def _mean_variance(targets: Scaling) -> float:
    """Methods see the loss divided by this, so that rescaling `y` changes none of their steps."""
    variance = float(np.mean(targets.scale**2)) if targets.scale.any() else 1.0
    if not jax.config.read("jax_enable_x64") and not 1e-28 < variance < 1e28:
        raise ValueError(
            f"`y` varies by about {variance**0.5:.0e}, so float32 cannot hold its squared errors. "
            'Change its units, or call `jax.config.update("jax_enable_x64", True)` first.'
        )
    return variance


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
