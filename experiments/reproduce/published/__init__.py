"""The papers' figures, a row for each method in each table."""

import functools
from pathlib import Path

import pandas as pd


@functools.cache
def published(table: str) -> dict[str, pd.Series]:
    """Each method's figures. Those that the table does not give are NaN."""
    files = sorted(Path(__file__).parent.glob("*.csv"))
    rows = pd.concat(pd.read_csv(file, comment="#", index_col=[0, 1]) for file in files)
    return dict(rows.loc[table].iterrows())
