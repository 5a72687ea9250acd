"""One run: the objective, the stopping rules and `minimize`."""
