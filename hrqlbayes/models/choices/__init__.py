"""Logit models of choices between health states."""
