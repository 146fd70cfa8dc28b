"""The linear and beta regressions behind the three interfaces: definition, engine and predictor."""
