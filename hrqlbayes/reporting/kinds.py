"""What a value in an analysis file may be, read from the annotation of the argument that it goes to."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeAliasType, Union, get_args, get_origin

from hrqlbayes.arguments import is_number


class Kind(NamedTuple):
    """A type of value, and how a message calls it."""

    name: str
    holds: Callable[[Any], bool]
    #: TOML has no None. Where an argument takes None and not False, `false` stands for it.
    false_is_none: bool = False
    #: The key must be given.
    needed: bool = False


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def either(*kinds: Kind) -> Kind:
    name = " or ".join(dict.fromkeys(kind.name for kind in kinds))
    return Kind(name, lambda value: any(kind.holds(value) for kind in kinds))


def one_of(*options: Any) -> Kind:
    written = [_written(option) for option in options]
    return Kind(" or ".join(written), lambda value: _written(value) in written)


def list_of(kind: Kind) -> Kind:
    name = "a list" if kind is ANY else f"a list, each item {kind.name}"
    return Kind(name, lambda value: isinstance(value, list) and all(map(kind.holds, value)))


def table_of(kind: Kind) -> Kind:
    name = "a table" if kind is ANY else f"a table, each value {kind.name}"
    return Kind(name, lambda value: isinstance(value, dict) and all(map(kind.holds, value.values())))


def whole(least: int, most: int) -> Kind:
    return Kind(f"a whole number from {least} to {most:,}", lambda v: type(v) is int and least <= v <= most)


def needed(kind: Kind) -> Kind:
    return kind._replace(needed=True)


ANY = Kind("any value", lambda value: True)
TEXT = Kind("text in quotes", lambda value: isinstance(value, str))
NUMBER = Kind("a number", is_number)
TABLE = table_of(ANY)
OFF = one_of(False)
_PAIR = Kind("two numbers, such as [0, 1]", lambda value: list_of(NUMBER).holds(value) and len(value) == 2)
_PLAIN = {
    Any: ANY,
    object: ANY,
    str: TEXT,
    os.PathLike: TEXT,
    float: NUMBER,
    int: Kind("a whole number", lambda value: type(value) is int),
    bool: one_of(True, False),
}


def _members(annotation: Any) -> list[Any]:
    """The alternatives that an annotation allows."""
    if isinstance(annotation, TypeAliasType):
        return _members(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return [member for part in get_args(annotation) for member in _members(part)]
    if get_origin(annotation) is Literal:
        return [NoneType if option is None else Literal[option] for option in get_args(annotation)]
    return [annotation]


def _member_kind(member: Any) -> Kind | None:
    origin, parts = get_origin(member) or member, get_args(member)
    if origin in _PLAIN:
        return _PLAIN[origin]
    if origin is Literal:
        return one_of(*parts)
    if origin is tuple and parts == (float, float):
        return _PAIR
    if parts and isinstance(origin, type):
        if issubclass(origin, Mapping):
            return table_of(kind_of(parts[1]) or ANY)
        if issubclass(origin, Iterable):
            return list_of(kind_of(parts[0]) or ANY)
    return None


def kind_of(annotation: Any) -> Kind | None:
    """The values of a TOML file that fit an annotation; None if it takes only objects, such as a fit."""
    members = _members(annotation)
    kinds = [kind for member in members if (kind := _member_kind(member))]
    if not kinds:
        return None
    if ANY in kinds:
        return ANY
    if NoneType in members and not either(*kinds).holds(False):
        return either(*kinds, OFF)._replace(false_is_none=True)
    return either(*kinds)


def arguments_of(function: Callable[..., Any], *left_out: str) -> dict[str, Kind]:
    """The kind of each argument after the first, but for those left out and those that take only objects."""
    kinds = {}
    for name, parameter in list(signature(function, eval_str=True).parameters.items())[1:]:
        if name not in left_out and (kind := kind_of(parameter.annotation)):
            kinds[name] = kind._replace(needed=parameter.default is Parameter.empty)
    return kinds


def as_arguments(table: Mapping[str, Any], kinds: Mapping[str, Kind]) -> dict[str, Any]:
    """The entries of a checked table that are among `kinds`, as Python would write them."""
    given = {key: value for key, value in table.items() if key in kinds}
    return {
        key: None if value is False and kinds[key].false_is_none else value for key, value in given.items()
    }


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = get_close_matches(name.lower(), known, 1, 0.7)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"there is no {noun} {name!r} here.{hint} Choose from {', '.join(known)}."


def faults(table: Mapping[str, Any], kinds: Mapping[str, Kind]) -> list[str]:
    """A sentence for each key that is unknown or missing, or whose value has the wrong type."""
    found = []
    for key, value in table.items():
        if key not in kinds:
            found.append(unknown("key", key, kinds))
        elif not kinds[key].holds(value):
            found.append(f"{key} = {_written(value)[:80]} must be {kinds[key].name}.")
    absent = [key for key, kind in kinds.items() if kind.needed and key not in table]
    return found + [f"{key} is missing. It takes {kinds[key].name}." for key in absent]
