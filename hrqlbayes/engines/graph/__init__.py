"""The engine for any PyMC graph. Importing its modules imports PyMC."""
