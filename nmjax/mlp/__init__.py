"""Multilayer perceptrons as pure functions, and problems made from them."""
