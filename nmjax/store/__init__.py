"""Folders of saved trials: their format, and resuming and loading them."""
