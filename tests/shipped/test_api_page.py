"""docs/api.md names everything public, with the signatures that the code has."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import hrqlbayes as hb

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
OWNERS = {
    "hb": hb,
    "study": hb.Valuations,
    "scores": hb.Scores,
    "instrument": hb.Instrument,
    "model": hb.Model,
    "fit": hb.Fit,
    "values": hb.ValueSet,
}


def arguments(owner, name):
    """The arguments as the page writes them: without types or self, and with double quotes."""
    parameters = inspect.signature(attrgetter(name)(OWNERS[owner])).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare if owner == "hb" else bare[1:])).replace("'", '"')


def test_every_public_name_is_there():
    assert set(hb.__all__) - set(re.findall(r"`hb\.(\w+)", PAGE)) == set()


@pytest.mark.parametrize("owner", ["study", "scores", "model", "fit", "values"])
def test_every_method_is_there(owner):
    kind = OWNERS[owner]
    methods = {name for name, member in vars(kind).items() if inspect.isfunction(member) and name[0] != "_"}
    prefix = "(?:study|scores)" if owner == "scores" else owner
    assert methods - set(re.findall(rf"`{prefix}\.(\w+)\(", PAGE)) == set()


def test_the_signatures_are_those_of_the_code():
    calls = re.findall(rf"`({'|'.join(OWNERS)})\.([\w.]+)(\(.*?\))`", PAGE)
    assert len(calls) > len(hb.__all__)
    assert calls == [(owner, name, arguments(owner, name)) for owner, name, _ in calls]
