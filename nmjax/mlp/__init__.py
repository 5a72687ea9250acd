"""Multilayer perceptrons as pure functions, and problems made from them."""

from nmjax.mlp.network import forward

__all__ = ["forward"]
