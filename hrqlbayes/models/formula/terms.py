"""From the text of a formula to its terms, within limits and without evaluating anything.

formulaic does the algebra. We walk its syntax tree, to check each leaf and the size of each product.
"""

import functools
import math
import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hrqlbayes.errors import ModelError
from hrqlbayes.models.formula.expressions import (
    ALLOWED,
    MAX_COLUMNS,
    PLACEHOLDER,
    Factor,
    read_factor,
    refused,
    too_large,
)

MAX_LENGTH = 20_000
#: The most products that are multiplied out at one step, before repeats are dropped.
_MAX_PRODUCTS = 40 * MAX_COLUMNS

#: The labels of the factors that are multiplied. The intercept has none.
type Term = tuple[str, ...]
#: A term as it is coded: for each factor, its label and whether its reference level is left out.
type Block = tuple[tuple[str, bool], ...]

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_KEEP_INTERCEPT = (
    "A formula cannot remove the intercept (with 0 or -1), because priors and means rest on it. "
    "For a mean in each group, keep it and call adjusted_means(by=...)."
)


@dataclass
class Parsed:
    """The terms without the intercept, main effects first; and their factors by label."""

    terms: tuple[Term, ...] = ()
    factors: dict[str, Factor] = field(default_factory=dict)
    #: The factors that are crossed with themselves, which adds nothing.
    self_crossed: list[str] = field(default_factory=list)


def formula_variables(formula: str | None) -> tuple[str, ...]:
    """The columns that a formula needs, in order of appearance.

    Nothing is evaluated. A formula beyond the allowed operations or 500 columns raises `ModelError`.
    """
    return tuple(dict.fromkeys(name for part in parse(formula).factors.values() for name in part.variables))


@functools.lru_cache(maxsize=128)
def parse(formula: str | None) -> Parsed:
    if formula is None:
        return Parsed()
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    if len(formula) > MAX_LENGTH:
        raise too_large(f"The formula has {len(formula):,} characters ({MAX_LENGTH:,} are allowed)")
    text, quoted = _hide_quoted(formula)
    found = Parsed()
    try:
        tokens = list(tokenize(text))
        _check_operators([token.token for token in tokens if token.kind.value == "operator"], formula)
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
        expanded = [] if tree is None else _expand(tree, quoted, found)
    except FormulaicError as error:
        cause = PLACEHOLDER.sub(lambda match: quoted.get(match[0], ""), str(error).split("\n")[0])
        raise ModelError(f"The formula {formula[:200]!r} cannot be read. {cause} {ALLOWED}") from None
    except RecursionError:
        raise too_large("The formula is too long or too deeply nested") from None
    terms = tuple(sorted(filter(None, map(_labels, expanded)), key=len))
    check_size(sum(math.prod(found.factors[label].width for label in term) for term in terms))
    used = {label for term in terms for label in term}
    factors = {label: factor for label, factor in found.factors.items() if label in used}
    return Parsed(terms, factors, found.self_crossed)


def check_size(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise too_large(f"The formula makes {columns:,} columns or more")


def _hide_quoted(formula: str) -> tuple[str, dict[str, str]]:
    """Put plain words for back-quoted names, so that no character in a name can be read as syntax."""
    if found := PLACEHOLDER.search(_QUOTED.sub("", formula)):
        raise refused(found[0])
    words: dict[str, str] = {}

    def word(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f" {words.setdefault(match[1], f'_quoted_{len(words)}_')} "

    return _QUOTED.sub(word, formula), {word: name for name, word in words.items()}


def _check_operators(operators: list[str], formula: str) -> None:
    if any("~" in operator for operator in operators):
        raise ModelError(
            f"Give only the right side of the formula, {formula.partition('~')[2].strip()[:200]!r}: "
            "the outcome is the column that was named when the data were read."
        )
    if any("|" in operator for operator in operators):
        raise ModelError(
            "Random effects such as (1|id) are not written in the formula. Each person has a random "
            "intercept by default; random_effects='slope' adds a slope, and read_scores takes cluster=."
        )


def _labels(term: Any) -> Term:
    return tuple(factor.expr for factor in term.factors)


def _leaf(token: Any, quoted: dict[str, str], factors: dict[str, Factor]) -> Any:
    """One of formulaic's terms, whose factor is known by its label alone."""
    from formulaic.parser import types

    if token.kind.value == "name":
        name = quoted.get(token.token, token.token)
        factor = Factor(name, (name,))
    elif token.kind.value == "python":
        factor = read_factor(token.token, quoted)
    elif token.token == "1":
        return types.Term([])
    elif token.token == "0":
        raise ModelError(_KEEP_INTERCEPT)
    else:
        raise refused(token.token)
    if factors.setdefault(factor.label, factor).variables != factor.variables:
        raise ModelError(f"{factor.label!r} is both a column and an expression. Rename the column.")
    return types.Term([types.Factor(factor.label)])


def _expand(node: Any, quoted: dict[str, str], found: Parsed) -> Any:
    """The terms of a node of formulaic's syntax tree. Adds its factors to ``found``."""
    from formulaic.parser.types import OrderedSet

    if not hasattr(node, "operator"):
        return OrderedSet([_leaf(node, quoted, found.factors)])
    symbol = node.operator.symbol
    if symbol not in ("+", "-", ":", "*", "/", "**", "^"):
        raise refused(symbol)
    left = _expand(node.args[0], quoted, found)
    if symbol in ("**", "^"):
        return _power(left, getattr(node.args[1], "token", ""))
    right = _expand(node.args[1], quoted, found) if len(node.args) > 1 else left
    if symbol == "-" and () in map(_labels, right):
        raise ModelError(_KEEP_INTERCEPT)
    if len(node.args) == 1:
        if symbol == "-":
            raise ModelError("A formula cannot begin with a minus sign.")
        return left
    if symbol in (":", "*", "/"):
        if not (left and right):
            raise refused(symbol, "One of its sides has no terms. ")
        for one, other in ((left, right), (right, left)):
            if len(one) == 1 and len(labels := _labels(next(iter(one)))) == 1:
                found.self_crossed += {*labels} & {label for term in other for label in _labels(term)}
    return _apply(node.operator, left, right)


def _apply(operator: Any, left: Any, right: Any) -> Any:
    if operator.symbol in (":", "*") and len(left) * len(right) > _MAX_PRODUCTS:
        raise too_large(f"The formula crosses {len(left)} terms with {len(right)}")
    terms = operator.to_terms(left, right)
    check_size(len(terms) - 1)
    return terms


def _power(terms: Any, exponent: str) -> Any:
    """formulaic's own power would list every product before dropping any, so this crosses step by step."""
    from formulaic.parser import DefaultOperatorResolver

    if not re.fullmatch("[1-9][0-9]{0,8}", exponent):
        raise ModelError("In a formula, ** takes a positive whole number: (a + b + c)**2 gives all pairs.")
    if len(terms) == 1 and exponent != "1" and (name := ":".join(_labels(next(iter(terms))))):
        raise ModelError(
            f"In a formula, {name}**{exponent} means {name} crossed with itself, which is only {name}. "
            f"For the power, write I({name}**{exponent})."
        )
    cross, crossed = DefaultOperatorResolver().operator_table[":"][0], terms
    for _ in range(min(int(exponent), len(terms)) - 1):
        crossed = _apply(cross, crossed, terms)
    return crossed


@functools.lru_cache(maxsize=128)
def full_rank_blocks(terms: tuple[Term, ...], categorical: frozenset[str]) -> tuple[Block, ...]:
    """The terms as formulaic codes them: a factor keeps its reference level only where no earlier term
    stands for it, as in ``sex:age`` without ``age``."""
    if all(len(term) == 1 for term in terms):
        return tuple(((label, label in categorical),) for (label,) in terms)
    from formulaic import Formula
    from formulaic.parser import types

    parts = [2 ** len(categorical.intersection(term)) for term in terms]
    check_size(max(parts) - 1)
    if sum(parts) > _MAX_PRODUCTS:
        raise too_large("The formula crosses too many factors")
    # Two made-up rows under plain names are enough, and leave formulaic nothing of the user's to evaluate.
    names = {
        label: f"x{i}" for i, label in enumerate(dict.fromkeys(label for term in terms for label in term))
    }
    rows = {
        name: pd.Categorical([0, 1]) if label in categorical else [0.0, 1.0] for label, name in names.items()
    }
    plain = [types.Term(types.Factor(names[label], eval_method="lookup") for label in term) for term in terms]
    structure = (
        Formula(["1", *plain]).get_model_matrix(pd.DataFrame(rows), output="numpy").model_spec.structure
    )
    labels = {name: label for label, name in names.items()}
    return tuple(
        tuple((labels[part.factor.expr], part.reduced) for part in block.factors)
        for term in structure[1:]
        for block in term.scoped_terms
    )
