"""Which of two trials is the better."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nmjax.core.status import Status

FIELDS = "status_code", "num_steps", "value", "validation"


def never_began(fields: Mapping[str, Any]) -> np.ndarray:
    """The trials that have no params worth the name. `fields` holds those of `FIELDS`."""
    broke_at_once = (fields["status_code"] == Status.NON_FINITE) & (fields["num_steps"] == 0)
    return broke_at_once | ~np.isfinite(fields["value"]) | ~np.isfinite(deciding_loss(fields))


def from_best_to_worst(fields: Mapping[str, Any]) -> np.ndarray:
    """Trials that met the goal come first, and then the loss decides, or the validation loss."""
    missed_goal = fields["status_code"] != Status.GOAL_MET
    return np.lexsort((deciding_loss(fields), missed_goal, never_began(fields)))


def worst_unless_finite(values: np.ndarray) -> np.ndarray:
    """With infinity in place of NaN."""
    return np.where(np.isfinite(values), values, np.inf)


def deciding_loss(fields: Mapping[str, Any]) -> np.ndarray:
    """The validation loss if there is one, and else the loss."""
    name = "value" if fields.get("validation") is None else "validation"
    return fields[name]
