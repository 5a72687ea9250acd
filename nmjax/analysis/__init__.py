"""From the arrays of many trials to statistics."""
