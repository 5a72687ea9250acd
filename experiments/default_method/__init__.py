"""Experiments that choose and judge the default method."""
