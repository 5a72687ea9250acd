"""The font problems of Plagianakos, Magoulas and Vrahatis (2002).

The paper prints no bitmaps, so X11's fonts stand in for them. docs/data.md has the credits.
"""

import dataclasses
import string

import numpy as np

from nmjax.core import checks
from nmjax.mlp.build import mlp_problem
from nmjax.mlp.problem import MlpProblem
from nmjax.mlp.starts import ScaledOutputLayer
from nmjax.problems.files import data_file


def alphabet(
    *, output_scale: float = 0.01, goal: float | None = 0.1, max_evals: int = 2000
) -> MlpProblem:
    """The 26 capitals, of 5 x 7 pixels, on a 35-30-26 network, Table III of the paper.

    Args:
        output_scale: the output layer starts from U(-1, 1) times this. The paper does not give it,
            but only a small scale reproduces its tables.
    """
    problem = mlp_problem(
        _glyphs("6x10", string.ascii_uppercase, height=7, width=5),
        np.eye(26),
        hidden=30,
        activation="logistic",
        loss="sse",
        standardize=False,
        goal=goal,
        max_evals=max_evals,
    )
    scale = checks.real_number("output_scale", output_scale, at_least=0)
    return dataclasses.replace(problem, init=ScaledOutputLayer(problem.init, scale))


def numerals(*, goal: float | None = 1e-3, max_evals: int = 30_000) -> MlpProblem:
    """The ten digits, of 8 x 8 pixels, on a 64-6-10 network, Table IV of the paper.

    It trains on Helvetica, and its test set is the italic.
    """
    upright, italic = (
        _glyphs(font, string.digits, height=8, width=8) for font in ("helvR08", "helvO08")
    )
    return mlp_problem(
        upright,
        np.eye(10),
        hidden=6,
        activation="logistic",
        output="logistic",
        loss="sse",
        init="uniform",
        standardize=False,
        goal=goal,
        max_evals=max_evals,
        test=(italic, np.eye(10)),
    )


def _glyphs(font: str, characters: str, height: int, width: int) -> np.ndarray:
    """Each character's pixels as a row of 0s and 1s. The baseline is 7 pixels from the top."""
    from PIL import BdfFontFile, Image  # noqa: PLC0415 (only needed here)

    with data_file(f"fonts/{font}.bdf").open("rb") as file:
        glyphs = BdfFontFile.BdfFontFile(file).glyph
    rows = []
    for character in characters:
        glyph = glyphs[ord(character)]
        assert glyph is not None
        _, (left, top, _, _), _, bitmap = glyph
        grid = Image.new("1", (width, height))
        grid.paste(bitmap, (left, 7 + top))
        rows.append(np.asarray(grid).ravel())
    return np.array(rows, np.float64)
