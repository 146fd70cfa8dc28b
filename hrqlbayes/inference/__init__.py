"""Estimation on arrays: MCMC, quadrature and GEE."""
