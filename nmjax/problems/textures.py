"""The texture problems of Plagianakos, Magoulas and Vrahatis (2002).

The images stand in for the paper's own. docs/data.md has their credits and terms of use.
"""

import functools
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nmjax.core import checks
from nmjax.mlp.build import mlp_problem
from nmjax.mlp.problem import MlpProblem
from nmjax.problems.files import data_file

_PLATES = (3, 5, 9, 12, 15, 20, 51, 68, 77, 78, 79, 93)
_FRAMES = (
    "cju0qkwl35piu0993l0dewei2",
    "cju0qx73cjw570799j4n5cjze",
    "cju0roawvklrq0799vmjorwfv",
    "cju0rx1idathl0835detmsp84",
)
# The paper does not name its four features. "ASM" is the angular second moment, and "homogeneity"
# the inverse difference moment.
_FEATURES = ("ASM", "correlation", "homogeneity", "entropy")
_ANGLES = np.radians([0, 45, 90, 135])
_GREY_LEVELS = 64
_DARKEST_TISSUE = 16  # of 255; the frames' borders are black

_classifier = functools.partial(
    mlp_problem, activation="logistic", output="logistic", loss="sse", goal_on="error_rate"
)


def brodatz(*, seed: int = 0, goal: float | None = 0.03, max_evals: int = 3000) -> MlpProblem:
    """Twelve Brodatz textures on a 16-8-12 network, with a goal on the error rate.

    From each plate, `seed` picks 10 windows of 128 x 128 pixels to train on, and 20 to test on.
    They may overlap.
    """
    random = np.random.default_rng(checks.seed("seed", seed))
    features = []
    for plate in _PLATES:
        windows = sliding_window_view(_grey(data_file(f"brodatz/D{plate}.gif")), (128, 128))
        tops, lefts = random.integers(len(windows), size=(2, 30))
        features.append(cooccurrence_features(windows[tops, lefts]))
    x, test_x = (np.concatenate(part) for part in np.split(np.array(features), [10], axis=1))
    y, test_y = (np.eye(12).repeat(count, axis=0) for count in (10, 20))
    return _classifier(
        x, y, hidden=8, init="uniform", goal=goal, max_evals=max_evals, test=(test_x, test_y)
    )


def endoscopy(*, seed: int = 0, goal: float | None = 0.03, max_evals: int = 10_000) -> MlpProblem:
    """Polyps in four endoscopy frames on a 16-30-2 network, with a goal on the error rate.

    The test set is the windows of 16 x 16 pixels, 8 apart, that show tissue. As in the paper, it
    includes the 1,200 that `seed` picks to train on. The outputs stand for normal and polyp.

    It is far harder than the paper's video. Few methods reach the goal, and a trained network does
    no better on the test set than always answering "normal".
    """
    random = np.random.default_rng(checks.seed("seed", seed))
    windows, masks = (
        np.concatenate([_tiles(data_file(f"kvasir-seg/{kind}/{name}.jpg")) for name in _FRAMES])
        for kind in ("images", "masks")
    )
    is_tissue = windows.min(axis=(1, 2)) >= _DARKEST_TISSUE
    is_polyp = np.mean(masks[is_tissue] >= 128, axis=(1, 2)) > 0.5
    x, y = cooccurrence_features(windows[is_tissue]), np.column_stack([~is_polyp, is_polyp])
    picked = random.choice(len(x), 1200, replace=False)
    return _classifier(x[picked], y[picked], hidden=30, goal=goal, max_evals=max_evals, test=(x, y))


def cooccurrence_features(windows: np.ndarray) -> np.ndarray:
    """Four of Haralick's features, at four angles each, for each window of bytes."""
    from skimage.feature import graycomatrix, graycoprops  # noqa: PLC0415 (slow to import)

    levels = windows // (256 // _GREY_LEVELS)
    # The features ignore a shift in grey, so each matrix need only span its own window's levels.
    levels = levels - levels.min(axis=(1, 2), keepdims=True)
    spans = levels.max(axis=(1, 2)) + 1
    features = np.empty((len(windows), len(_FEATURES) * len(_ANGLES)))
    for span in np.unique(spans).tolist():
        group = levels[spans == span]
        # `graycoprops` handles many distances at once, so the windows are stacked along that axis.
        matrices = np.concatenate(
            [graycomatrix(window, [1], _ANGLES, span, symmetric=True) for window in group], axis=2
        )
        features[spans == span] = np.hstack([graycoprops(matrices, name) for name in _FEATURES])
    return features


def _grey(path: Path) -> np.ndarray:
    from PIL import Image  # noqa: PLC0415 (only needed here)

    with Image.open(path) as image:
        return np.asarray(image.convert("L"))


def _tiles(path: Path) -> np.ndarray:
    return sliding_window_view(_grey(path), (16, 16))[::8, ::8].reshape(-1, 16, 16)
