"""What a file of an earlier format needs, so that today's code gives the answers that it gave."""

from collections.abc import Mapping
from typing import Any

from hrqlbayes.caveats import UNCONVERGED, Caveat, to_pairs


def migrate(kind: str, meta: Mapping[str, Any]) -> dict[str, Any]:
    """The description of a stored fit or value set, in today's format."""
    migrated = dict(meta)
    if meta["format"] < 2:
        migrated |= _fit_to_2(meta) if kind == "fit" else _value_set_to_2(meta)
    return migrated


def _without_taper(options: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1, the smooth model's states all departed from it by the same SD."""
    return {**options, "state_taper": 0.0} if options["state_effect"] == "smooth" else dict(options)


def _fit_to_2(meta: Mapping[str, Any]) -> dict[str, Any]:
    return {"specification": _without_taper(meta["specification"])}


def _value_set_to_2(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Such a set holds no answers from which to make robust intervals, so it keeps the model's own."""
    caveats = [
        Caveat(text, UNCONVERGED) if text.startswith("NOT CONVERGED") else text for text in meta["caveats"]
    ]
    return {
        "options": _without_taper(meta["options"]),
        "caveats": to_pairs(caveats),
        "values": "model",
        "robust": False,
        "source": None,
    }
