"""Model specifications, design matrices, priors and the PyMC graph."""
