"""The mixed model for repeated measures: a linear model with a covariance between visits."""
