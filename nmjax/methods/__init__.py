"""Where to evaluate next: the protocol, and the parts that methods are built from."""

from nmjax.methods.directions.bfgs import Bfgs
from nmjax.methods.directions.conjugate import Conjugate
from nmjax.methods.directions.gradient import (
    BarzilaiBorwein,
    HeavyBall,
    Lipschitz,
    ShortBarzilaiBorwein,
    SteepestDescent,
)
from nmjax.methods.directions.lbfgs import Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method
from nmjax.methods.optax_driver import scale_by_direction, scale_by_search
from nmjax.methods.protocol import (
    Direction,
    Evaluation,
    Gauges,
    Line,
    Reply,
    Rule,
    Search,
    Secant,
    Verdict,
    choose,
)
from nmjax.methods.searches.cubic import CubicSearch
from nmjax.methods.searches.goldstein import GoldsteinSearch
from nmjax.methods.searches.horizon import AdaptiveHorizon, AveragedHorizon, FixedHorizon
from nmjax.methods.searches.moller import MollerSearch
from nmjax.methods.searches.nonmonotone import NonmonotoneSearch
from nmjax.methods.searches.polak import PolakSearch
from nmjax.methods.searches.vogl import VoglSearch
from nmjax.methods.searches.wolfe import WolfeSearch
from nmjax.methods.traits import Traits
from nmjax.methods.wrappers.step_cap import CappedSearch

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
    "Gauges",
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
    "Traits",
    "Verdict",
    "VoglSearch",
    "WolfeSearch",
    "choose",
    "scale_by_direction",
    "scale_by_search",
]
