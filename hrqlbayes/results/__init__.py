"""Fits and the answers drawn from them."""
