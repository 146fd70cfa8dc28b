"""Criteria, logical order and other checks, as functions on arrays."""
