"""Compilation with numba, and its disk cache."""
