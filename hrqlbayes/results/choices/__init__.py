"""Fits of choice models, and their answers."""
