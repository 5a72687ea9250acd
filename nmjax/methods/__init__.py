"""Where to evaluate next: the protocol, and the parts that methods are built from."""

from nmjax.methods.backtracking import NonmonotoneSearch
from nmjax.methods.bfgs import Bfgs
from nmjax.methods.cap import CappedSearch
from nmjax.methods.conjugate import Conjugate
from nmjax.methods.cubic import CubicSearch
from nmjax.methods.directions import (
    BarzilaiBorwein,
    HeavyBall,
    Lipschitz,
    ShortBarzilaiBorwein,
    SteepestDescent,
)
from nmjax.methods.goldstein import GoldsteinSearch
from nmjax.methods.horizon import AdaptiveHorizon, AveragedHorizon, FixedHorizon
from nmjax.methods.lbfgs import Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method
from nmjax.methods.moller import MollerSearch
from nmjax.methods.polak import PolakSearch
from nmjax.methods.protocol import (
    Direction,
    Evaluation,
    Line,
    Reply,
    Rule,
    Search,
    Secant,
    Verdict,
    choose,
)
from nmjax.methods.transforms import scale_by_direction, scale_by_search
from nmjax.methods.vogl import VoglSearch
from nmjax.methods.wolfe import WolfeSearch

__all__ = [
    "AdaptiveHorizon",
    "AveragedHorizon",
    "BarzilaiBorwein",
    "Bfgs",
    "CappedSearch",
    "Conjugate",
    "CubicSearch",
    "Direction",
    "Evaluation",
    "FixedHorizon",
    "GoldsteinSearch",
    "HeavyBall",
    "Lbfgs",
    "Line",
    "LineRule",
    "Lipschitz",
    "Method",
    "MollerSearch",
    "NonmonotoneSearch",
    "PolakSearch",
    "Reply",
    "Rule",
    "Search",
    "Secant",
    "ShortBarzilaiBorwein",
    "SteepestDescent",
    "Verdict",
    "VoglSearch",
    "WolfeSearch",
    "choose",
    "scale_by_direction",
    "scale_by_search",
]
