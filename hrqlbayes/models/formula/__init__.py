"""Formulas in the notation of Wilkinson and Rogers (1973), checked before anything is evaluated."""

from hrqlbayes.models.formula.aliasing import aliased
from hrqlbayes.models.formula.encoding import Encoding
from hrqlbayes.models.formula.entry import as_formula
from hrqlbayes.models.formula.terms import formula_variables

__all__ = ["Encoding", "aliased", "as_formula", "formula_variables"]
