"""The cancer1 problem of Petalas and Vrahatis, "Trajectory methods for supervised learning".

The data is from Proben1 (L. Prechelt, Technical Report 21/94, Universität Karlsruhe, 1994). It came
from Dr. William H. Wolberg, of the University of Wisconsin Hospitals, Madison.
"""

import os
from pathlib import Path

import numpy as np

import nmjax

URL = (
    "https://raw.githubusercontent.com/jeffheaton/proben1/"
    "1c63a400c5811fdd924510e08ccdba631d118c96/cancer/cancer1.dt"
)


def cancer1_path() -> Path:
    return Path(os.environ.get("NMJAX_DATA", "data"), "proben1", "cancer1.dt")


def cancer1(standardize: bool = False) -> nmjax.MlpProblem:
    """A 9-4-2-2 logistic network on the 350 training rows, to a mean squared error of 0.05."""
    if not cancer1_path().exists():
        raise FileNotFoundError(
            f"Save {URL} as {cancer1_path()}, or set NMJAX_DATA to the folder that holds proben1/."
        )
    rows = np.loadtxt(cancer1_path(), skiprows=7, max_rows=350)
    return nmjax.mlp_problem(
        rows[:, :9],
        rows[:, 9:],
        hidden=(4, 2),
        activation="logistic",
        output="logistic",
        init="uniform",
        standardize=standardize,
        goal=0.05,
    )
