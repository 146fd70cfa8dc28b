"""From the latent scale of choices to the QALY scale, on which full health is 1 and dead is 0."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.caveats import FAILED_CHECK, Caveat
from hrqlbayes.data.bounds import full_health_on
from hrqlbayes.data.study import Study
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError, NotEstimableError
from hrqlbayes.models.choices.design import ChoiceDesign
from hrqlbayes.models.choices.specification import ChoiceSpecification

#: Valuations with more than this share at -1 were probably cut off there.
_PILE = 0.02


class StateMeans(NamedTuple):
    means: Floats
    influence: pd.DataFrame
    """For each value: the `person`, the `state`'s position, and its `share` in the error of that mean."""


@dataclass(frozen=True, eq=False)
class Anchor:
    """The losses of some states on the QALY scale, onto which their latent losses are regressed."""

    description: str
    columns: Floats
    """The states in the model's columns."""
    losses: Floats
    influence: pd.DataFrame | None = None
    sd: float = 0.0
    """Of a single loss that was given as a number."""
    caveats: tuple[str, ...] = ()

    def latent(self, tastes: Floats) -> Floats:
        """The states' latent losses under each row of mean tastes."""
        return -tastes[..., : self.columns.shape[1]] @ self.columns.T

    def slopes(self, tastes: Floats) -> Floats:
        """QALYs for a unit of the latent scale: least squares without a constant."""
        latent = self.latent(tastes)
        return latent @ self.losses / (latent**2).sum(axis=-1)

    def relative_error(self, tastes: Floats) -> float:
        """The slope's standard error as a share of it, apart from that of the tastes.

        It comes from who valued the states, by the sandwich over respondents, and from which states were
        valued, by their scatter around the line beyond what sampling explains.
        """
        if self.influence is None:
            return self.sd / float(self.losses[0])
        latent, slope, rows = self.latent(tastes), self.slopes(tastes), self.influence
        by_person = (rows["share"] * latent[rows["state"]]).groupby(rows["person"]).sum() / (latent @ latent)
        variance = (by_person**2).sum() * len(by_person) / max(len(by_person) - 1, 1)
        if len(latent) > 1:
            scatter = ((self.losses - slope * latent) ** 2).sum() / (len(latent) - 1)
            variance += max(scatter - (rows["share"] ** 2).sum() / len(latent), 0) / (latent @ latent)
        return float(np.sqrt(variance) / abs(slope))


def _tobit(values: Floats, censored: Bools) -> tuple[float, Floats]:
    """The mean of a normal that is censored from below, and each value's share in its error.

    Newton's method runs on mean / SD and 1 / SD, in which the log-likelihood is concave (Olsen 1978).
    """
    from scipy.special import erfcx

    rows = np.column_stack([-np.ones(len(values)), values])
    x = np.array([values.mean(), 1.0]) / values.std()
    for _ in range(100):
        z = rows @ x
        mills = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
        scores = rows * np.where(censored, mills, -z)[:, None]
        scores[~censored, 1] += 1 / x[1]
        information = (rows.T * np.where(censored, mills * (z + mills), 1.0)) @ rows
        information[1, 1] += (~censored).sum() / x[1] ** 2
        step = np.linalg.solve(information, scores.sum(axis=0))
        x = x + step * min(1.0, 0.5 * x[1] / max(-step[1], 1e-300))
        if np.abs(step).max() < 1e-10:
            break
    return x[0] / x[1], scores @ np.linalg.solve(information, [1 / x[1], -x[0] / x[1] ** 2])


def state_means(frame: pd.DataFrame, censored_below: float | None) -> tuple[pd.Index, StateMeans]:
    """The valued states and their means. Under censoring each is that of a normal with its own SD."""
    state, labels = pd.factorize(frame["state"], sort=True)
    values = frame["value"].to_numpy()
    sizes = np.bincount(state)
    means = np.bincount(state, values) / sizes
    shares = (values - means[state]) / sizes[state]
    if censored_below is not None:
        censored = values <= censored_below
        for k in np.unique(state[censored]):
            own = state == k
            if censored[own].all():
                raise NotEstimableError(
                    f"Every value of {labels[k]} is at censored_below={censored_below:g}, so its mean is "
                    "unknown. Leave out censored_below, or that state's values."
                )
            means[k], shares[own] = _tobit(np.maximum(values[own], censored_below), censored[own])
    influence = pd.DataFrame({"person": frame["respondent"].to_numpy(), "state": state, "share": shares})
    return labels, StateMeans(means, influence)


def _on_valuations(study: Valuations, design: ChoiceDesign, spec: ChoiceSpecification) -> Anchor:
    instrument, frame, one = study.instrument, study.frame, full_health_on(study.bounds)
    if spec.anchor == "worst_state":
        frame = frame[frame["state"] == instrument.worst]
        if len(frame) < 2:
            raise NotEstimableError(
                f"anchor='worst_state' needs valuations of {instrument.worst}, but there are {len(frame)}. "
                "Use anchor='mapping'."
            )
    else:
        frame = frame[frame["state"] != instrument.full_health]
        if len(frame) < 2:
            raise NotEstimableError("anchor='mapping' needs valuations of states other than full health.")
    labels, (means, influence) = state_means(frame, spec.censored_below)
    target = f"the mean valuation of {labels[0]}, {means[0] / one:.3f}"
    if len(labels) > 1:
        target = f"the mean valuations of {count(len(labels), 'state')}, by least squares without a constant"
    caveats = []
    if spec.censored_below is not None:
        target += f", allowing for censoring at {spec.censored_below:g}"
    elif (pile := np.mean(frame["value"] == -one)) > _PILE:
        text = (
            f"{pile:.0%} of the anchor's valuations are at {-one:g} and are taken as exact. If the task "
            f"could go no lower, give censored_below={-one:g}."
        )
        caveats.append(Caveat(text, FAILED_CHECK))
    return Anchor(
        description=f"The values were anchored on {target}.",
        columns=design.levels.coding.matrix(instrument.parse(labels)),
        losses=1 - means / one,
        influence=influence.assign(share=influence["share"] / one),
        caveats=tuple(caveats),
    )


def anchor_of(study: Study, design: ChoiceDesign, spec: ChoiceSpecification) -> Anchor | None:
    """The anchor that the options ask for. A model with durations needs none."""
    coding = design.levels.coding
    if design.has_durations and spec.anchor is not None:
        raise ModelError(
            f"anchor={spec.anchor!r} is for choices without durations. These have durations, which put the "
            "values on the QALY scale."
        )
    on_valuations = not design.has_durations and spec.anchor in (None, "mapping", "worst_state")
    if on_valuations and isinstance(study, Valuations):
        return _on_valuations(study, design, spec)
    if spec.censored_below is not None:
        raise ModelError("censored_below= is for the valuations behind anchor='mapping' or 'worst_state'.")
    if isinstance(spec.anchor, float):
        worst = coding.instrument.worst
        error = "taken as exact" if not spec.anchor_sd else f"with a standard error of {spec.anchor_sd:g}"
        return Anchor(
            description=f"The values were anchored on {spec.anchor:g} for {worst}, {error}.",
            columns=coding.matrix(coding.instrument.parse(worst)),
            losses=np.array([1 - spec.anchor]),
            sd=spec.anchor_sd or 0.0,
        )
    if spec.anchor == "dead":
        if not design.has_dead:
            raise ModelError("anchor='dead' needs tasks in which dead is an option.")
        return Anchor("The values were anchored on dead.", np.eye(len(coding.names) + 1)[-1:], np.ones(1))
    if spec.anchor is not None:
        raise ModelError(
            f"anchor={spec.anchor!r} needs valuations. Read both with hb.read_valuations(..., choices=), or "
            "give the worst state's value as a number."
        )
    return None
