"""Models that users write as PyMC functions. Importing its modules imports PyMC."""
