"""The data sets and models that are timed. Both sides read the same table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
DIMENSIONS = {
    "SF-6D": ("PF", "RL", "SF", "PAIN", "MH", "VIT"),
    "EQ-5D-3L": ("MO", "SC", "UA", "PD", "AD"),
    "EQ-5D-5L": ("MO", "SC", "UA", "PD", "AD"),
}


class Study(NamedTuple):
    family: str
    instrument: str | None
    """None for scores over time."""
    options: Mapping[str, Any] = {}
    """The arguments of the model's factory."""
    bounds: tuple[float, float] = (0, 1)
    people: int | None = None
    """How many to simulate."""
    source: str | None = None
    """A folder of third-party data. Without this or `people`, the data are the SF-6D example."""

    @property
    def person(self) -> str:
        return "respondent" if self.instrument else "subject"

    @property
    def outcome(self) -> str:
        return "value" if self.instrument else "score"


_NORWAY: dict[str, Any] = {"bounds": (-1, 1), "source": "norway-eq5d5l"}
_ACUPUNCTURE = {"covariates": "age + sex + C(time) * group"}
_COHORT = {"covariates": "age + sex + C(time) * arm"}

STUDIES = {
    "beta-1k": Study("beta", "SF-6D"),
    "beta-10k": Study("beta", "SF-6D", people=1250),
    "beta-100k": Study("beta", "SF-6D", people=12500),
    "linear-1k": Study("linear", "SF-6D"),
    "uk-mvh": Study("linear", "EQ-5D-3L", {"state_terms": ["N3"]}, (-1, 1), source="uk-mvh"),
    "norway": Study(
        "linear", "EQ-5D-5L", {"censored_below": -1, "dispersion": "severity", "monotone": True}, **_NORWAY
    ),
    "hybrid": Study(
        "linear", "EQ-5D-5L", {"censored_below": -1, "anchored": True, "hybrid": True}, **_NORWAY
    ),
    "hui3": Study("beta", "HUI3", people=250),
    "trial": Study("beta", None, _ACUPUNCTURE, source="acupuncture"),
    "trial-linear": Study("linear", None, _ACUPUNCTURE, source="acupuncture"),
    "trial-slope": Study(
        "beta", None, {"covariates": "age + time * group", "random_effects": "slope"}, source="breast-cancer"
    ),
    "cohort-5k": Study("beta", None, _COHORT, people=5_000),
    "cohort-50k": Study("beta", None, _COHORT, people=50_000),
}
