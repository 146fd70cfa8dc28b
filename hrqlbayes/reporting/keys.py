"""The keys of an analysis file, and the types of their values."""

import json
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from hrqlbayes.arguments import is_number
from hrqlbayes.engines.gee.correlation import CORRELATIONS
from hrqlbayes.engines.gee.equations import CORRECTIONS


class Kind(NamedTuple):
    """A type of value, and how a message calls it."""

    name: str
    holds: Callable[[Any], bool]


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _either(*kinds: Kind) -> Kind:
    return Kind(" or ".join(kind.name for kind in kinds), lambda v: any(kind.holds(v) for kind in kinds))


def _one_of(*options: Any) -> Kind:
    written = [_written(option) for option in options]
    return Kind(" or ".join(written), lambda value: _written(value) in written)


def _list(kind: Kind, name: str) -> Kind:
    return Kind(f"a list of {name}", lambda value: isinstance(value, list) and all(map(kind.holds, value)))


def _table(kind: Kind, name: str) -> Kind:
    return Kind(f"a table of {name}", lambda v: isinstance(v, dict) and all(map(kind.holds, v.values())))


def _whole(least: int, most: int) -> Kind:
    return Kind(f"a whole number from {least} to {most:,}", lambda v: type(v) is int and least <= v <= most)


_TEXT = Kind("text in quotes", lambda value: isinstance(value, str))
_NUMBER = Kind("a number", is_number)
_FLAG, _OFF = _one_of(True, False), _one_of(False)
_TABLE = Kind("a table", lambda value: isinstance(value, dict))
_NAMES = _list(_TEXT, "names in quotes")
_CELL = _either(_TEXT, _NUMBER)
_CELLS = _list(_CELL, "texts or numbers")
_FORMULA = _either(_TEXT, _NAMES)
_PAIR = Kind("two numbers, such as [0, 1]", lambda v: _list(_NUMBER, "").holds(v) and len(v) == 2)

TOP = {
    "title": _TEXT,
    "seed": _whole(0, 2**63 - 1),
    "data": _TABLE,
    "exclude": _either(_TABLE, _list(_TABLE, "tables")),
    "sampling": _TABLE,
    "models": _table(_TABLE, "models, each under a heading such as [models.beta]"),
    "validation": _TABLE,
    "report": _TABLE,
}
STUDY_KIND = _one_of("valuations", "scores")
_DATA = {
    "kind": STUDY_KIND,
    **dict.fromkeys(("file", "sep", "decimal", "encoding"), _TEXT),
    "bounds": _PAIR,
    "reference": _table(_either(_CELL, _FLAG), "levels by column"),
    "missing": _either(_CELLS, _table(_either(_CELL, _CELLS), "codes by column")),
    "header": _whole(1, 10**6),
    "sheet": _either(_TEXT, _whole(0, 10**4)),
}
DATA = {
    "valuations": _DATA
    | dict.fromkeys(("respondent", "value", "coding", "choices"), _TEXT)
    | {"instrument": _either(_TEXT, _TABLE), "state": _either(_TEXT, _table(_TEXT, "columns by dimension"))},
    "scores": _DATA
    | dict.fromkeys(("subject", "score", "time_unit", "death", "cluster", "arm"), _TEXT)
    | dict.fromkeys(("repeats", "date_format", "death_coding"), _TEXT)
    | {
        "time": _either(_TEXT, _OFF),
        "utility": _FLAG,
        "visits": _either(_CELLS, _table(_NUMBER, "times by visit")),
        "wide": _table(_TEXT, "columns by visit"),
    },
}
INSTRUMENT = {
    "name": _TEXT,
    "dimensions": _table(_NUMBER, "level counts"),
    "terms": _table(_list(_NUMBER, "numbers"), "thresholds"),
}
EXCLUDE = {"rule": _TEXT, "ids": _either(_CELL, _CELLS), "flag": _TEXT, "reason": _TEXT}
SAMPLING = {"draws": _whole(4, 10**6), "tune": _whole(1, 10**6), "chains": _whole(1, 256)}
FAMILY, METHOD = _one_of("beta", "linear", "gee"), _one_of("mcmc", "ml")
_ANY_MODEL = {"family": FAMILY, "covariates": _FORMULA, "boundary": _CELL}
_BETA = _ANY_MODEL | {
    "method": METHOD,
    "random_effects": _one_of(True, False, "slope"),
    "dispersion": _FORMULA,
    "priors": _either(_TEXT, _TABLE),
    "borrow": _TABLE,
    "state_terms": _FORMULA,
    "merge_levels": _TABLE,
    "monotone": _FLAG,
    "state_effect": _one_of("independent", "smooth"),
}
MODEL = {
    "beta": _BETA,
    "linear": _BETA | {"censored_below": _NUMBER, "anchored": _FLAG, "hybrid": _FLAG},
    "gee": _ANY_MODEL,
}
#: By method, the arguments of `sample`, `maximize` and `beta_gee`.
SETTINGS = {
    "mcmc": SAMPLING,
    "ml": {"nodes": _whole(1, 200)},
    "gee": {
        "correlation": _one_of(*CORRELATIONS),
        "correction": _one_of("auto", *(c or False for c in CORRECTIONS)),
    },
}
BORROW = {"fit": _TEXT, "discount": _NUMBER, "between_sd": _NUMBER}
VALIDATION = {
    "leave_out": _either(_TEXT, _OFF),
    "only": _CELLS,
    "observed": _one_of("raw", "adjusted"),
    "models": _NAMES,
}
REPORT = {
    "valuations": {"main": _TEXT, "weights": _TEXT},
    "scores": {
        "main": _TEXT,
        "group": _TEXT,
        "threshold": _NUMBER,
        "horizon": _NUMBER,
        "discount": _NUMBER,
        "adjust_baseline": _FLAG,
    },
}


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = get_close_matches(name.lower(), known, 1, 0.7)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"there is no {noun} {name!r} here.{hint} Choose from {', '.join(known)}."


def faults(table: Mapping[str, Any], kinds: Mapping[str, Kind], needed: Iterable[str] = ()) -> list[str]:
    """A sentence for each key that is unknown or missing, or whose value has the wrong type."""
    found = []
    for key, value in table.items():
        if key not in kinds:
            found.append(unknown("key", key, kinds))
        elif not kinds[key].holds(value):
            found.append(f"{key} = {_written(value)[:80]} must be {kinds[key].name}.")
    return found + [f"{key} is missing. It takes {kinds[key].name}." for key in needed if key not in table]
