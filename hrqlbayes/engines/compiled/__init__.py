"""The compiled engine: kernels for the regressions that we ship, under MCMC and maximum likelihood."""
