"""The posterior of the MMRM, compiled for NUTS."""
