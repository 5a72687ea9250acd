"""Where to evaluate next: the protocol, and the parts that methods are built from."""

from nmjax.methods.backtracking import NonmonotoneSearch
from nmjax.methods.directions import BarzilaiBorwein, HeavyBall, Lipschitz
from nmjax.methods.horizon import AdaptiveHorizon, FixedHorizon
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method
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

__all__ = [
    "AdaptiveHorizon",
    "BarzilaiBorwein",
    "Direction",
    "Evaluation",
    "FixedHorizon",
    "HeavyBall",
    "Line",
    "LineRule",
    "Lipschitz",
    "Method",
    "NonmonotoneSearch",
    "Reply",
    "Rule",
    "Search",
    "Secant",
    "Verdict",
    "choose",
    "scale_by_direction",
    "scale_by_search",
]
