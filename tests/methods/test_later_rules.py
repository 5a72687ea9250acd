"""Zhang and Hager's reference and the later Barzilai-Borwein rates, against their definitions."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import nmjax
from tests.helpers import points_evaluated, rosenbrock

pytestmark = pytest.mark.usefixtures("x64")


def transcribed(start, formula, decay, count):
    """The points evaluated, and which of ABBmin's two cases and a rise of the loss were met."""
    w, rate, shorts, met = np.array(start), 1e-3, [], set()
    points, c, q = [w], rosen(w), 1
    while len(points) < count:
        g = rosen_der(w)
        s = -rate * g
        points.append(w + s)
        while rosen(w + s) > c + 1e-5 * g @ s:
            s = s / 2
            points.append(w + s)
        met.add("rise" if rosen(w + s) > rosen(w) else "fall")
        w = w + s
        c, q = (decay * q * c + rosen(w)) / (decay * q + 1), decay * q + 1
        y = rosen_der(w) - g
        long, short = s @ s / (s @ y), s @ y / (y @ y)
        shorts.append(short if short > 0 else np.inf)
        if short <= 0:
            rate *= 2
        elif formula == "bb2":
            rate = short
        else:
            met.add("short" if short < 0.8 * long else "long")
            rate = min(shorts[-10:]) if short < 0.8 * long else long
    return points[:count], met


@pytest.mark.parametrize("formula", ["bb2", "abbmin"])
@pytest.mark.parametrize("decay", [0.0, 0.85])
def test_steps_follow_the_definitions(formula, decay):
    start = [-1.2, 1.0, 0.3, -0.5]
    horizon = "average" if decay else nmjax.methods.AveragedHorizon(decay)
    method = nmjax.nmbbp(formula=formula, horizon=horizon, initial_rate=1e-3)
    expected, met = transcribed(start, formula, decay, 40)
    np.testing.assert_allclose(points_evaluated(rosenbrock, start, method, 40), expected, rtol=1e-6)
    assert ("rise" in met) == (decay > 0)
    assert formula == "bb2" or {"short", "long"} <= met


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="`formula` must be one of 'bb1', 'bb2', 'abbmin'"):
        nmjax.nmbbp(formula="bb3")
    with pytest.raises(ValueError, match="`decay`"):
        nmjax.nmbbp(horizon=nmjax.methods.AveragedHorizon(1.5))
