"""The progress bar."""

import sys
from typing import Any

_SECONDS_BEFORE_IT_SHOWS = 2


def progress_bar(label: str, total: int, initial: int) -> Any:
    """It shows in a terminal or a notebook, once a run has proved long, and then goes."""
    from tqdm import tqdm  # noqa: PLC0415 (slow to import)

    return tqdm(
        desc=label if label.isprintable() else ascii(label),
        total=total,
        initial=initial,
        unit=" trials",
        delay=_SECONDS_BEFORE_IT_SHOWS,
        miniters=0,
        leave=False,
        disable=False if "ipykernel" in sys.modules else None,
    )
