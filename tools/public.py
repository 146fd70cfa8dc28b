"""Finds the public calls and classes, and takes their numpydoc docstrings apart.

``python -m tools.public`` lists what the docstrings lack.
"""

import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import hrqlbayes as hb
from hrqlbayes.display import Printable
from hrqlbayes.results.base_fit import BaseFit

#: Members that the package's own modules call on each other. They may change in any release.
INTERNAL = {
    *("to_parts", "from_parts", "try_parse", "form", "person_kind", "restore", "groups", "annotate"),
    *("marginal", "person_scores", "fold", "by_person", "clustered", "estimate"),
    *("inputs", "predictor", "parameters", "refit", "refitter", "warn_if_unconverged", "likelihood_criteria"),
}
#: Of a fit, the class methods by which a model makes one.
_MAKERS = ("sample", "maximize", "solve")
_PLAIN_TEXT = (str, str | None, "str", "str | None")


@dataclass(frozen=True)
class Entry:
    """A function, class, method or property, under the name by which the manual knows it."""

    name: str
    target: Any
    owner: type | None = None

    @property
    def is_call(self) -> bool:
        return inspect.isfunction(self.target)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        parameters = list(inspect.signature(self.target).parameters.values())
        unbound = self.owner and isinstance(inspect.getattr_static(self.owner, self.name), staticmethod)
        return parameters[1:] if self.owner and not unbound else parameters

    @property
    def returns(self) -> str:
        annotation = self.target.__annotations__.get("return", "Any")
        return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)

    @functools.cached_property
    def sections(self) -> dict[str, str]:
        """The docstring by heading. What comes before any heading is under ""."""
        first, *rest = re.split(
            r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(self.target.__doc__ or ""), flags=re.M
        )
        return {"": first.strip()} | {
            head: body.strip() for head, body in zip(rest[::2], rest[1::2], strict=True)
        }

    def items(self, heading: str) -> list[tuple[str, str]]:
        """A section's items, each as its unindented line and the text beneath."""
        parts = re.split(r"^(\S.*)$", self.sections.get(heading, ""), flags=re.M)[1:]
        return [
            (line, inspect.cleandoc("\n" + text)) for line, text in zip(parts[::2], parts[1::2], strict=True)
        ]


def functions() -> list[Entry]:
    return [Entry(name, getattr(hb, name)) for name in hb.__all__ if inspect.isfunction(getattr(hb, name))]


def _descendants(kind: type) -> Iterator[type]:
    for child in kind.__subclasses__():
        if child.__module__.startswith("hrqlbayes."):
            yield child
            yield from _descendants(child)


@functools.cache
def classes() -> tuple[type, ...]:
    """The exported classes, every kind of fit, and every result that their calls and properties return."""
    for package in ("hrqlbayes.data", "hrqlbayes.results"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    results = {kind.__name__: kind for kind in _descendants(Printable)}
    found = [getattr(hb, name) for name in hb.__all__ if inspect.isclass(getattr(hb, name))]
    found += [*_descendants(BaseFit), *(kind for name, kind in results.items() if name.endswith("Truth"))]
    waiting = [*functions(), *(entry for kind in found for entry in members(kind))]
    while waiting:
        for name in re.findall(r"\w+", waiting.pop().returns):
            if name in results and results[name] not in found and not name.startswith("Simulated"):
                found.append(results[name])
                waiting += members(results[name])
    ancestors = [base for kind in found for base in reversed(kind.__mro__) if _has_own_members(base)]
    return tuple(dict.fromkeys([*ancestors, *found]))


def _has_own_members(kind: type) -> bool:
    return kind.__module__.startswith("hrqlbayes.") and bool(own_members(kind))


def own_members(kind: type) -> list[Entry]:
    """The public methods and properties that a class defines, except for refusals and plain overrides."""
    entries = []
    for name, member in vars(kind).items():
        if name.startswith("_") or name in INTERNAL or (issubclass(kind, BaseFit) and name in _MAKERS):
            continue
        if isinstance(member, property | functools.cached_property):
            function = member.fget if isinstance(member, property) else member.func
            entry = Entry(name, _Property(function), kind)
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            entry = Entry(name, function, kind)
        else:
            continue
        silent_override = not entry.target.__doc__ and any(hasattr(base, name) for base in kind.__mro__[1:])
        if not (silent_override or entry.returns.endswith("NoReturn")):
            entries.append(entry)
    return entries


class _Property:
    def __init__(self, getter: Any) -> None:
        self.__doc__, self.__annotations__ = getter.__doc__, getter.__annotations__
        self.__module__ = getter.__module__


def members(kind: type) -> list[Entry]:
    return [
        entry
        for base in kind.__mro__
        if base.__module__.startswith("hrqlbayes.")
        for entry in own_members(base)
    ]


def everything() -> list[Entry]:
    """Each public function, class and member, once."""
    entries = functions()
    for kind in classes():
        entries += [Entry(kind.__name__, kind), *own_members(kind)]
    return list({id(entry.target): entry for entry in entries}.values())


def title(entry: Entry) -> str:
    return f"{entry.owner.__name__}.{entry.name}" if entry.owner else entry.name


def gaps(entry: Entry) -> list[str]:
    """What a docstring or a signature lacks."""
    if inspect.isclass(entry.target):
        return [] if entry.sections[""] or entry.target.__subclasses__() else ["a docstring"]
    found = [] if entry.sections[""] else ["a docstring"]
    if re.fullmatch(r"(typing\.)?Any", entry.returns):
        found.append("a return type other than Any")
    if not entry.is_call:
        return found
    types = {
        name.strip(" *"): kind
        for names, _, kind in (line.partition(" : ") for line, _ in entry.items("Parameters"))
        for name in names.split(",")
    }
    annotations = {parameter.name: parameter.annotation for parameter in entry.parameters}
    if untyped := [name for name in annotations if not types.get(name)]:
        found.append(f"'name : type' for {', '.join(untyped)}")
    if unknown := [name for name in types if name not in annotations]:
        found.append(f"the arguments {', '.join(unknown)}, which its docstring lists")
    for name, annotation in annotations.items():
        if re.fullmatch(r"\{.*\}(, optional)?", types.get(name, "")) and annotation in _PLAIN_TEXT:
            found.append(f"a Literal for {name}")
    returned = [line for line, _ in entry.items("Returns")]
    if entry.returns != "None" and not (returned and not returned[0].endswith(".")):
        found.append("Returns, with a type")
    if ">>> " not in entry.sections.get("Examples", ""):
        found.append("Examples")
    return found


if __name__ == "__main__":
    for entry in everything():
        if lacking := gaps(entry):
            print(f"{entry.target.__module__}: {title(entry)} lacks {'; '.join(lacking)}")
