"""hrqlbayes against PyMC with nutpie, Bambi, glmmTMB and statsmodels. Run `python -m benchmarks --help`."""
