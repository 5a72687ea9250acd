"""The manual's recipe against scikit-learn's MLP, on held-out rows of three of its data sets.

The recipe was chosen on ten other sets. scikit-learn's network has its defaults, after scaling.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nmjax
from experiments.speed.timing import timed

SETS = {
    "diabetes, R²": (lambda: datasets.load_diabetes(return_X_y=True, scaled=False), r2_score),
    "wine, accuracy": (lambda: datasets.load_wine(return_X_y=True), accuracy_score),
    "digits, accuracy": (lambda: datasets.load_digits(return_X_y=True), accuracy_score),
}


def recipe(x, y, new_x, is_classes: bool):
    loss = "cross_entropy" if is_classes else "mse"
    problem = nmjax.mlp_problem(
        x, y, 32, activation="relu", loss=loss, weight_decay=2 / len(x), max_evals=50
    )
    return problem.ensemble(nmjax.run_trials(problem, trials=8), new_x).prediction


def scikit_learn(x, y, new_x, is_classes: bool):
    network = (MLPClassifier if is_classes else MLPRegressor)(random_state=0)
    model = make_pipeline(StandardScaler(), network)
    if not is_classes:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y).predict(new_x)


def race(name: str, splits: int) -> dict[str, float]:
    """Mean scores and median seconds, over random splits that hold out a quarter."""
    load, metric = SETS[name]
    results = {"nmjax": [], "scikit-learn": []}
    for seed in range(splits):
        x, new_x, y, new_y = train_test_split(*load(), test_size=0.25, random_state=seed)
        for fit, rows in zip((recipe, scikit_learn), results.values(), strict=True):
            seconds, predictions = timed(lambda: fit(x, y, new_x, metric is accuracy_score))  # noqa: B023
            rows.append((metric(new_y, predictions), seconds))
    ours, theirs = map(np.array, results.values())
    return {
        "nmjax": ours[:, 0].mean(),
        "scikit-learn": theirs[:, 0].mean(),
        "Splits lost": np.sum(ours[:, 0] < theirs[:, 0]),
        "nmjax, s": np.median(ours[:, 1]),
        "scikit-learn, s": np.median(theirs[:, 1]),
        "nmjax cold, s": ours[0, 1],
    }


def table() -> pd.DataFrame:
    return pd.DataFrame.from_dict({name: race(name, splits=20) for name in SETS}, orient="index")
