"""Write docs/api.md from the docstrings: ``python -m tools.api_page``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import hrqlbayes as hb
from hrqlbayes.results.base_fit import BaseFit
from tools import public
from tools.public import Entry

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_OPENING = """\
# API

<!-- Written by `python -m tools.api_page`. Change the docstrings, and not this page. -->

Everything is reached through `import hrqlbayes as hb`, which the examples assume. Arguments after `*` must
be given by name. Every result prints in a terminal and in a notebook, and every plot is a matplotlib
`Figure`. The [glossary](glossary.md) explains the terms."""

#: By chapter, the beginnings of its modules' names. The first that fits decides.
_CHAPTERS = {
    "Data": ("data",),
    "Models": ("model", "regression", "custom", "choice"),
    "Fits": (),
    "Value sets": ("results.valuations", "results.choices"),
    "Trials and cohorts": ("results.scores",),
    "Checks, tables and storage": ("results", "_table"),
    "Reports": ("reporting",),
    "Errors and warnings": ("errors",),
}
#: The headings of classes that users meet without their names, and what the manual calls an instance.
_NAMES = {
    "Study": ("Every study", "study"),
    "BaseFit": ("Every fit", "fit"),
    "Fit": ("Judging and saving a fit", "fit"),
    "ScoreAnswers": ("Fits of scores", "fit"),
    "ValuationAnswers": ("Fits of valuations", "fit"),
    "ChoiceFit": ("Fits of choices", "fit"),
    "MCMCFit": ("Fits by MCMC", "fit"),
    "WaldFit": ("Fits by maximum likelihood or GEE", "fit"),
    "MLFit": ("Fits by maximum likelihood", "fit"),
    "GEEFit": ("Fits by GEE", "fit"),
    "MMRMFit": ("Fits of an MMRM by maximum likelihood", "fit"),
    "BaseChoiceFit": ("Every fit of choices", "fit"),
    "ChoiceMCMCFit": ("Fits of choices by MCMC", "fit"),
    "ChoiceMLFit": ("Fits of choices by maximum likelihood", "fit"),
    "TariffFiles": ("Exporting a value set", "value_set"),
}


def _is_of_fits(kind: type) -> bool:
    return any(issubclass(fit, BaseFit) and issubclass(fit, kind) for fit in public.classes())


def _chapter(entry: Entry) -> str:
    if inspect.isclass(entry.target) and _is_of_fits(entry.target):
        return "Fits"
    module = entry.target.__module__.removeprefix("hrqlbayes.")
    return next((title for title, stems in _CHAPTERS.items() if module.startswith(stems)), "Models")


def _markdown(text: str) -> str:
    """A docstring's prose, with room before a list, and with nothing that would be read as HTML."""
    text = re.sub(r"(?m)^(?![- ])(.+)\n- ", r"\1\n\n- ", text.replace("``", "`"))
    return re.sub(r"(`[^`]*`)|<(?=\w)", lambda match: match[1] or "&lt;", text)


def _one_line(text: str) -> str:
    return " ".join(_markdown(text).split())


def _signature(entry: Entry, name: str) -> str:
    bare = [parameter.replace(annotation=parameter.empty) for parameter in entry.parameters]
    call = name + re.sub(r"=<[^>]*>", "=...", str(inspect.Signature(bare))).replace("'", '"')
    return "```text\n" + textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False) + "\n```"


def _listed(entry: Entry, heading: str) -> str:
    lines = []
    for line, text in entry.items(heading):
        names, _, kind = line.partition(" : ")
        named = ", ".join(f"`{name.strip()}`" for name in names.split(","))
        lines.append(f"- {named}{f' ({_one_line(kind)})' if kind else ''}: {_one_line(text)}".rstrip(": "))
    return "\n".join(lines)


def _sections(entry: Entry) -> Iterator[str]:
    for heading, text in entry.sections.items():
        if heading in ("Parameters", "Attributes"):
            yield _listed(entry, heading)
        elif heading in ("Returns", "Raises", "Warns"):
            yield from (
                f"**{heading}** `{kind}`. {_one_line(text)}".strip() for kind, text in entry.items(heading)
            )
        elif heading == "Examples":
            yield "```pycon\n" + text.replace(">>> import hrqlbayes as hb\n", "") + "\n```"
        else:
            yield f"**{heading}.** {_markdown(text)}" if heading else _markdown(text)


def _call(entry: Entry, name: str, level: str) -> Iterator[str]:
    yield f"{level} `{name}`"
    yield _signature(entry, name)
    yield from _sections(entry)


def _class(entry: Entry) -> Iterator[str]:
    kind, own = entry.target, public.own_members(entry.target)
    exported = f"hb.{entry.name}" if entry.name in hb.__all__ else entry.name
    of_fits = _is_of_fits(kind)
    if of_fits and not own:
        return
    instance = "fit" if of_fits else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", entry.name).lower()
    heading, instance = _NAMES.get(entry.name, (f"`{exported}`", instance))
    yield f"### {heading}"
    if entry.name not in _NAMES or "Attributes" in entry.sections:
        yield from _sections(entry)
    if issubclass(kind, Exception):
        yield f"A kind of {' and '.join(f'`{base.__name__}`' for base in kind.__bases__)}."
    yield "\n".join(
        f"- `{member.name}`: {_one_line(member.sections[''])}" for member in own if not member.is_call
    )
    for member in own:
        if member.is_call:
            of_class = isinstance(vars(kind)[member.name], classmethod | staticmethod)
            yield from _call(member, f"{exported if of_class else instance}.{member.name}", "####")


def page() -> str:
    entries = [*public.functions(), *(Entry(kind.__name__, kind) for kind in public.classes())]
    blocks = [_OPENING]
    for chapter in _CHAPTERS:
        blocks.append(f"## {chapter}")
        for entry in sorted((entry for entry in entries if _chapter(entry) == chapter), key=_place):
            blocks += _call(entry, f"hb.{entry.name}", "###") if entry.is_call else _class(entry)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _place(entry: Entry) -> tuple[bool, int, bool, str]:
    """Functions come first, and readers first among them; then the classes, with the general ones first."""
    rank = list(_NAMES).index(entry.name) if entry.name in _NAMES else len(_NAMES)
    if entry.name == "ValueSet":
        rank = -1
    return not entry.is_call, rank, not entry.name.startswith("read_"), entry.name


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
