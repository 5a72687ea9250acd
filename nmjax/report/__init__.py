"""Comparing methods: statistics and tables."""
