"""Value sets and quality of life over time, by beta and linear regression.

An analysis reads as data, model, fit, answer::

    import hrqlbayes as hb

    study = hb.load_example("sf6d")
    fit = hb.beta_regression(study).sample(seed=1)
    fit.value_set().to_csv("tariff.csv")
"""

import lazy_loader

# The public names stand in __init__.pyi. Each is imported on first use, so importing the package is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
