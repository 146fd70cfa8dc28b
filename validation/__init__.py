"""Checks by simulation that the answers of hrqlbayes are right. Run them with `python -m validation`."""
