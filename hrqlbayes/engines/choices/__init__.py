"""Logit models of choices: the compiled likelihood, its sampler and its maximum."""
