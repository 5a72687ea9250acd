"""Directions, which propose the next step from an iterate."""
