"""Generalised least squares with an estimated covariance between visits: the MMRM, and robust answers."""
