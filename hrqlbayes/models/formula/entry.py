"""A formula as a user gives it. What would mean one thing here and another in R is refused.

A stored fit does not pass through here, so it opens with the meaning that it was fitted with.
"""

import ast
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hrqlbayes.errors import ModelError
from hrqlbayes.models.formula.expressions import Factor
from hrqlbayes.models.formula.terms import parse


def as_formula(covariates: str | Sequence[str] | None) -> str | None:
    """The right side of a formula, from one or from a list of columns. No columns give ``"1"``."""
    if covariates is None:
        return None
    if isinstance(covariates, str):
        formula = covariates.strip() or "1"
        if not re.fullmatch(r"[\w\s+]*", formula):
            _check_meaning(formula)
        return formula
    if not isinstance(covariates, Sequence | pd.Index | np.ndarray):
        raise ModelError(f"Give covariates as a formula or as a list of columns, not {covariates!r}.")
    for name in covariates:
        if not isinstance(name, str) or not name or "`" in name:
            raise ModelError(f"{name!r} cannot be a covariate: a column's name must be text without a `.")
    return (
        " + ".join(name if re.fullmatch(r"[^\W\d_]\w*", name) else f"`{name}`" for name in covariates) or "1"
    )


def _check_meaning(formula: str) -> None:
    parsed = parse(formula)
    for name in parsed.self_crossed:
        raise ModelError(
            f"In a formula, {name} crossed with itself is only {name}. For its square, write I({name}**2)."
        )
    margins = {frozenset(term) for term in parsed.terms}
    for label, factor in parsed.factors.items():
        _check_factor(factor)
        for term in parsed.terms:
            rest = [other for other in term if other != label]
            if label in term and rest and _is_condition(factor.node) and frozenset(rest) not in margins:
                raise ModelError(
                    f"In {':'.join(term)}, R would take {label} as a factor, and fit {':'.join(rest)} both "
                    f"where it holds and where it does not. For that, add {':'.join(rest)} to the formula. "
                    f"For a term only where it holds, write I(1 * {label.removeprefix('I')})."
                )


def _is_connective(node: ast.AST | None) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _is_condition(node: ast.expr | None) -> bool:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "I":
        return _is_condition(node.args[0])
    return isinstance(node, ast.Compare) or _is_connective(node)


def _check_factor(factor: Factor) -> None:
    for node in ast.walk(factor.node) if factor.node else ():
        if isinstance(node, ast.Compare) and any(map(_is_connective, (node.left, *node.comparators))):
            raise ModelError(
                f"In {factor.label}, put parentheses around each comparison, as in I((a == 1) | (b == 1))."
            )
    by_position = re.search(r"\bbase=|contr\.treatment\((?!reference)", factor.label)
    if by_position and isinstance(factor.reference, int | float):
        raise ModelError(
            f"In {factor.label}, R would count to level number {factor.reference}. Name the level itself, "
            f"as in C({factor.variables[0]}, reference={factor.reference})."
        )
