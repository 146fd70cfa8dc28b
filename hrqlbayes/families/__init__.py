"""Likelihoods: one file each, with its mean, its draws and its compiled log-density."""
