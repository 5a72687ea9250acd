"""One run: its objective, its loop, when it stops, and `minimize`."""
