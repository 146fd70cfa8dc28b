"""What the labels of an SPSS, Stata or SAS column say about its codes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_NO_ANSWER = (
    r"(?:system |user )?missing(?: value| data)?|unknown|unanswered|skipped|inapplicable|invalid|n/?a|dk"
    r"|refus(?:ed|al)(?: to answer)?|declined(?: to answer)?|prefer(?:red|s)? not to (?:say|answer)"
    r"|(?:do not|don['’]?t|does not|doesn['’]?t) know|no (?:answer|response|reply|data|information)"
    r"|non[- ]?response|not (?:known|applicable|available|answered|asked|assessed|collected|completed|done"
    r"|given|measured|obtained|provided|recorded|reported|specified|stated)"
)
#: Answers that are a level of a factor, but no quantity.
_NO_QUANTITY = (
    r"not sure|unsure|not filled|not tested|no opinion"
    r"|(?:can ?not|can['’]?t|could not|unable to|do not|don['’]?t) (?:say|remember|recall|answer|tell|assess)"
)
#: SPSS itself takes a column of more codes than this for a measurement.
MAX_CODES = 24


def is_measurement(present: Sequence[Any], labels: Mapping[Any, str], nominal: bool) -> bool:
    """Whether a column holds quantities, of which the labels mark only special values or a scale's ends."""
    plain = [code for code in present if code not in labels]
    if not plain or any(isinstance(code, str) for code in present):
        return False
    if len(plain) > MAX_CODES or any(code % 1 for code in plain):
        return True
    marked = [code for code in present if code in labels and not _mentions_no_answer(labels[code])]
    inside = [code for code in marked if min(plain) < code < max(plain)]
    one_side = len(marked) > 1 and (max(marked) < min(plain) or min(marked) > max(plain))
    named_categories = len(marked) >= len(plain) or len(inside) > 1 or (one_side and not _far(marked, plain))
    return not (named_categories or (nominal and bool(marked)))


def missing_codes(labels: Mapping[Any, str], measurement: bool) -> list[Any]:
    """The codes for no answer. In a factor the label must say no more: "Unknown primary" is a level."""
    if measurement:
        return [code for code, label in labels.items() if _mentions_no_answer(label)]
    only = rf"[\W\d]*(?:(?:{_NO_ANSWER})(?:\W|or |and )*)+"
    return [code for code, label in labels.items() if re.fullmatch(only, label[:80], re.IGNORECASE)]


def stray_codes(present: Sequence[Any], labels: Mapping[Any, str]) -> list[Any]:
    """The labelled codes of a measurement that are hardly quantities, such as 999 or -1 among ages."""
    plain = [code for code in present if code not in labels]
    return [code for code in present if code in labels and _far([code], plain)]


def _far(codes: Sequence[Any], plain: Sequence[Any]) -> bool:
    low, high = min(plain), max(plain)
    return all(
        code < 0 <= low - 1
        or not low - max(high - low, 1) <= code <= high + max(high - low, 1)
        or (code > high + 1 and re.fullmatch(r"9+[6-9]|77+|88+", f"{code:g}") is not None)
        for code in codes
    )


def _mentions_no_answer(label: str) -> bool:
    return re.search(rf"\b(?:{_NO_ANSWER}|{_NO_QUANTITY})\b", label, re.IGNORECASE) is not None
