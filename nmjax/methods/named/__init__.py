"""The public functions that check their settings and put a method together from its parts.

In the formulas E is the loss, g its gradient, s the last step and y the last change in g.
"""
