"""From the text of a formula to its terms, within limits and without evaluating anything."""

import functools
import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from hrqlbayes.errors import ModelError
from hrqlbayes.models.formula_expressions import (
    ALLOWED,
    MAX_COLUMNS,
    PLACEHOLDER,
    Factor,
    read_factor,
    refused,
    too_large,
)

MAX_LENGTH = 20_000

#: The labels of the factors that are multiplied. The intercept has none.
type Term = tuple[str, ...]
#: A term as it is coded: for each factor, its label and whether its reference level is left out.
type Block = tuple[tuple[str, bool], ...]

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_KEEP_INTERCEPT = (
    "A formula cannot remove the intercept (with 0 or -1), because priors and means rest on it. "
    "For a mean in each group, keep it and call adjusted_means(by=...)."
)


@functools.lru_cache(maxsize=128)
def parse(formula: str) -> tuple[tuple[Term, ...], dict[str, Factor]]:
    """The terms without the intercept, main effects first; and their factors by label."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    if len(formula) > MAX_LENGTH:
        raise too_large(f"The formula has {len(formula):,} characters ({MAX_LENGTH:,} are allowed)")
    text, quoted = _hide_quoted(formula)
    factors: dict[str, Factor] = {}
    try:
        tokens = list(tokenize(text))
        _check_operators([token.token for token in tokens if token.kind.value == "operator"], formula)
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
        terms = [] if tree is None else _expand(tree, quoted, factors)
    except FormulaicError as error:
        cause = PLACEHOLDER.sub(lambda match: quoted.get(match[0], ""), str(error).split("\n")[0])
        raise ModelError(f"The formula {formula[:200]!r} cannot be read. {cause} {ALLOWED}") from None
    except RecursionError:
        raise too_large("The formula is too long or too deeply nested") from None
    kept = tuple(sorted(filter(None, terms), key=len))
    used = {label for term in kept for label in term}
    check_size(sum(math.prod(factors[label].width for label in term) for term in kept))
    return kept, {label: factor for label, factor in factors.items() if label in used}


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


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        check_size(len(found) - 1)
    return list(found.values())


def _products(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)


def _leaf(token: Any, quoted: dict[str, str], factors: dict[str, Factor]) -> Term:
    if token.kind.value == "name":
        name = quoted.get(token.token, token.token)
        factor = Factor(name, (name,))
    elif token.kind.value == "python":
        factor = read_factor(token.token, quoted)
    elif token.token == "1":
        return ()
    elif token.token == "0":
        raise ModelError(_KEEP_INTERCEPT)
    else:
        raise refused(token.token)
    if factors.setdefault(factor.label, factor).variables != factor.variables:
        raise ModelError(f"{factor.label!r} is both a column and an expression. Rename the column.")
    return (factor.label,)


def _expand(node: Any, quoted: dict[str, str], factors: dict[str, Factor]) -> list[Term]:
    """Multiply out formulaic's syntax tree as it would, but stop at the limit. Fills ``factors``."""
    if not hasattr(node, "operator"):
        return [_leaf(node, quoted, factors)]
    symbol = node.operator.symbol
    if symbol not in ("+", "-", ":", "*", "/", "**", "^"):
        raise refused(symbol)
    left = _expand(node.args[0], quoted, factors)
    if len(node.args) == 1:
        if symbol == "-":
            raise ModelError(_KEEP_INTERCEPT if () in left else "A formula cannot begin with a minus sign.")
        return left
    if symbol in ("**", "^"):
        return _power(left, getattr(node.args[1], "token", ""))
    right = _expand(node.args[1], quoted, factors)
    if symbol == "-":
        if () in right:
            raise ModelError(_KEEP_INTERCEPT)
        removed = set(map(frozenset, right))
        return [term for term in left if frozenset(term) not in removed]
    if symbol == "+":
        return _distinct(left + right)
    if symbol == "/":
        return _distinct(left + _products([tuple(itertools.chain(*left))], right))
    return _distinct((left + right if symbol == "*" else []) + _products(left, right))


def _power(terms: list[Term], exponent: str) -> list[Term]:
    if not re.fullmatch("[1-9][0-9]{0,8}", exponent):
        raise ModelError("In a formula, ** takes a positive whole number: (a + b + c)**2 gives all pairs.")
    if len(terms) == 1 and terms[0] and exponent != "1":
        name = ":".join(terms[0])
        raise ModelError(
            f"In a formula, {name}**{exponent} means {name} crossed with itself, which is only {name}. "
            f"For the power, write I({name}**{exponent})."
        )
    crossed = terms
    for _ in range(int(exponent) - 1):
        before, crossed = len(crossed), _products(crossed, terms)
        if len(crossed) == before:
            break
    return crossed


def full_rank_blocks(terms: Iterable[Term], categorical: Collection[str]) -> list[Block]:
    """Code the terms by formulaic's rule: a factor keeps its reference level only where no earlier term
    stands for it, as in ``sex:age`` without ``age``."""
    spanned: set[frozenset[str]] = {frozenset()}
    blocks: list[Block] = []
    for term in terms:
        check_size(2 ** sum(label in categorical for label in term) - 1)
        choices = [(label, None) if label in categorical else (label,) for label in term]
        parts = [[label for label in chosen if label is not None] for chosen in itertools.product(*choices)]
        new = [part for part in parts if frozenset(part) not in spanned]
        spanned.update(map(frozenset, new))
        check_size(len(spanned) - 1)
        blocks += _merged([tuple((label, label in categorical) for label in part) for part in new])
    return blocks


def _merged(blocks: list[Block]) -> list[Block]:
    """Join ``x`` and ``x:f``, without f's reference level, into ``x:f`` with it."""
    kept: list[Block] = []
    for block in sorted(blocks, key=len):
        for smaller in kept:
            extra = set(block) - set(smaller)
            if len(block) == len(smaller) + 1 and len(extra) == 1 and (added := extra.pop())[1]:
                joined = tuple((label, reduced and label != added[0]) for label, reduced in block)
                kept = _merged([*(other for other in kept if other != smaller), joined])
                break
        else:
            kept.append(block)
    return kept
