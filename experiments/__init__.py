"""Benchmarks. They call nmjax's public names alone."""
