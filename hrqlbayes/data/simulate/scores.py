"""Trials and cohorts drawn from a known model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.readers import read_scores
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.simulate.common import (
    Cutpoints,
    Outcome,
    Simulated,
    as_series,
    check_counts,
    check_numbers,
    check_rows,
    draw_people,
    identifiers,
    words,
)
from hrqlbayes.data.visits import TimeUnit
from hrqlbayes.display import Printable
from hrqlbayes.errors import ModelError

ARMS = ["control", "treatment"]


@dataclass(frozen=True, repr=False, eq=False)
class ScoreTruth(Printable):
    """What a study of scores was drawn from.

    ``parameters`` are named as in a fit of ``age + sex + C(time) * arm``.
    """

    parameters: pd.Series
    _outcome: Outcome
    _times: list[float]
    #: By visit and arm.
    _predictors: Floats
    _alive: Floats
    #: The SD of all random effects together, by visit.
    _sds: Floats
    _offsets: Floats
    _years_per_unit: float | None
    #: By arm, for the time between two visits.
    _costs: Floats | None

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return ["True parameters. See also .means(), .alive() and .qalys().", self.parameters.to_frame()]

    def _by_visit(self, values: Any, name: str) -> pd.Series:
        index = pd.Index(self._times, name="time")
        if self._predictors.shape[1] > 1:
            index = pd.MultiIndex.from_product([index, ARMS], names=["time", "arm"])
        return pd.Series(np.ravel(values), index=index, name=name)

    def means(self) -> pd.Series:
        """The population mean among the living by time and arm, over the ages and sexes of all enrolled.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> len(hb.simulate_scores(utility=True, costs=1000, seed=1).truth.means())
        8
        """
        visits = zip(self._predictors, self._sds, strict=True)
        return self._by_visit(
            [self._outcome.population_mean(e, self._offsets, sd) for e, sd in visits], "mean"
        )

    def alive(self) -> pd.Series:
        """The chance of being alive, by time and arm.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> len(hb.simulate_scores(utility=True, costs=1000, seed=1).truth.alive())
        8
        """
        return self._by_visit(self._alive, "alive")

    def qalys(self) -> pd.Series:
        """Undiscounted QALYs by arm, and their difference: the area under `alive` times `means`.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> len(hb.simulate_scores(utility=True, costs=1000, seed=1).truth.qalys())
        3
        """
        if self._years_per_unit is None:
            raise ModelError("QALYs need a simulation with utility=True and a time_unit.")
        # Between visits the mean is a straight line, and survival is exponential.
        means, fine = self.means().to_numpy().reshape(self._alive.shape), np.linspace(0, 1, 501)
        between = np.linspace(means[:-1], means[1:], 501) * np.geomspace(
            self._alive[:-1], self._alive[1:], 501
        )
        areas = np.diff(self._times) @ np.trapezoid(between, fine, axis=0) * self._years_per_unit
        return _with_difference(areas, "qalys")

    def costs(self) -> pd.Series:
        """Undiscounted costs after baseline by arm, and their difference. They accrue while people live.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> len(hb.simulate_scores(utility=True, costs=1000, seed=1).truth.costs())
        3
        """
        if self._costs is None:
            raise ModelError("This simulation has no costs. Give costs=.")
        lived = np.trapezoid(np.geomspace(self._alive[:-1], self._alive[1:], 501), dx=1 / 500, axis=0)
        return _with_difference(self._costs * lived.sum(axis=0), "cost")


def _with_difference(by_arm: Floats, name: str) -> pd.Series:
    if len(by_arm) == 1:
        return pd.Series(by_arm, index=["all"], name=name)
    return pd.Series([*by_arm, by_arm[1] - by_arm[0]], index=[*ARMS, "treatment - control"], name=name)


class SimulatedScores(Simulated, Scores):
    """A simulated trial or cohort, with the `ScoreTruth` behind it as ``truth``."""

    truth: ScoreTruth


def simulate_scores(
    *,
    people: int = 200,
    times: Sequence[float] = (0, 3, 6, 12),
    time_unit: TimeUnit | None = "months",
    family: Literal["beta", "linear"] = "beta",
    bounds: tuple[float, float] | None = None,
    utility: bool = False,
    arms: int = 2,
    intercept: float | None = None,
    time_effect: float | Sequence[float] = 0.0,
    arm_effect: float | Sequence[float] | None = None,
    age_effect: float = 0.0,
    sex_effect: float = 0.0,
    phi: float | None = None,
    sigma: float | None = None,
    cutpoints: Cutpoints | None = None,
    sd_subject: float | None = None,
    sd_slope: float = 0.0,
    correlation: float = 0.0,
    clusters: int | None = None,
    sd_cluster: float | None = None,
    dropout: float = 0.0,
    dropout_on_score: float = 0.0,
    deaths: float | tuple[float, float] = 0.0,
    costs: float | tuple[float, float] | None = None,
    seed: int | None = None,
) -> SimulatedScores:
    """Simulate a randomised trial or, with ``arms=1``, a cohort.

    Effects and SDs are on the logit scale for the beta family, and on the scores' scale for the linear.
    There, the defaults below are multiplied by an eighth of the scale, and the intercept is its middle.

    Parameters
    ----------
    people, times, time_unit, utility : optional
        The number enrolled, the times of the visits, and what `read_scores` is told about them.
    family : {"beta", "linear"}
        "beta" or "linear".
    bounds : tuple of float, optional
        For the beta family, (0, 1) by default. Linear scores beyond given bounds (and utilities above 1) are
        moved onto them, and the true means allow for that; otherwise they are exactly normal.
    arms : int
        2 for equal arms named "control" and "treatment", or 1.
    intercept : float, optional
        The predictor at the first visit, by default 0.8.
    time_effect, arm_effect : float or list of float
        The change from the first visit, and the further change under treatment (0.3): one number for all
        later visits, or one for each.
    age_effect, sex_effect : float
        Per year of age, and for men.
    phi, sigma : float, optional
        The beta precision (12), or the linear residual SD (a tenth of the scale).
    cutpoints : tuple, optional
        The ordered beta's lower and upper cutpoint, or None for a bound that no score lies on.
    sd_subject, sd_slope, correlation : float
        Of people's own levels at the first visit (0.7), and their slopes per unit of time.
    clusters, sd_cluster : optional
        The number of clusters, which are then what is randomised; and the SD of their effects (0.25).
    dropout, dropout_on_score : float
        The chance of leaving for good before each later visit, at an average score; and its log odds ratio
        per SD of the score at the visit before. With a negative one, those who fare worse leave more often.
    deaths : float or tuple of float
        The chance of dying by the last visit, or one for each arm. The hazard is constant and does not
        depend on the scores. Every death is recorded, also after drop-out.
    costs : float or tuple of float, optional
        The mean cost of the time between two visits, or one for each arm. Costs are skewed, zero three times
        in ten, higher for those in worse health, and missing where the score is.
    seed : int, optional
        The same seed gives the same study.

    Returns
    -------
    Scores
        With the columns ``subject``, ``time``, ``score``, ``age``, ``sex`` and, where they apply, ``arm``,
        ``cluster``, ``death`` and ``cost``. Its ``.truth`` has ``.parameters``, ``.means()``, ``.alive()``,
        ``.qalys()`` and ``.costs()``.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> hb.simulate_scores(people=100, dropout=0.1, seed=1).n_people
    100
    """
    rng, visits = np.random.default_rng(seed), _visits(times)
    if arms not in (1, 2) or (arms == 1 and arm_effect is not None):
        raise ModelError("arms= is 1 or 2, and arm_effect= needs 2.")
    if clusters is None and sd_cluster is not None:
        raise ModelError("sd_cluster= needs the number of clusters=.")
    if dropout_on_score and not dropout:
        raise ModelError("dropout_on_score= needs a chance of leaving, such as dropout=0.1.")
    units = people if clusters is None else clusters
    check_counts(2, people=people, clusters=units)
    check_counts(units, people=people)
    check_rows(people * len(visits))
    check_numbers(0, sd_subject=sd_subject, sd_slope=sd_slope, sd_cluster=sd_cluster)
    check_numbers(0, 0.99, dropout=dropout)
    check_numbers(-1, 1, correlation=correlation)
    check_numbers(intercept=intercept, age_effect=age_effect, sex_effect=sex_effect)
    check_numbers(dropout_on_score=dropout_on_score)
    outcome = Outcome.from_options(family, bounds, phi, sigma, cutpoints)
    if utility and family == "linear" and bounds is None:
        outcome = replace(outcome, limits=(-np.inf, 1.0))
    lower, upper = outcome.bounds(np.array([0.0]))
    unit, middle = (1.0, 0.8) if family == "beta" else ((upper - lower) / 8, (lower + upper) / 2)
    intercept = middle if intercept is None else intercept
    sd_subject = 0.7 * unit if sd_subject is None else sd_subject
    sd_cluster = 0.25 * unit * (clusters is not None) if sd_cluster is None else sd_cluster
    change = np.append(0, _each("time_effect", time_effect, len(visits) - 1, "visit after the first"))
    gain = 0.3 * unit if arm_effect is None else arm_effect
    benefit = np.append(0, _each("arm_effect", gain, len(visits) - 1, "visit after the first"))
    predictors = intercept + change[:, None] + benefit[:, None] * np.arange(arms)
    elapsed, risks = np.array(visits, dtype=float) - visits[0], _each("deaths", deaths, arms, "arm")
    for risk in risks:
        check_numbers(0, 0.99 if elapsed[-1] else 0, deaths=float(risk))
    hazards = -np.log1p(-risks) / (elapsed[-1] or 1)

    age, male = draw_people(rng, people)
    cluster = rng.permutation(people) % units
    arm, offsets = cluster % arms, age_effect * age + sex_effect * male
    level, other = rng.standard_normal((2, people))
    slope = sd_slope * (correlation * level + np.sqrt(1 - correlation**2) * other)
    own = offsets + sd_subject * level + rng.normal(0, sd_cluster, units)[cluster]
    scores = outcome.draw(rng, predictors.T[arm] + own[:, None] + slope[:, None] * elapsed)
    gone = _dropped_out(rng, scores, dropout, dropout_on_score)
    with np.errstate(divide="ignore"):
        lifetime = rng.standard_exponential(people) / np.abs(hazards[arm])
    scores[gone | (elapsed >= lifetime[:, None])] = np.nan

    columns = {"subject": identifiers("S", people), "age": age, "sex": words(["female", "male"], male)}
    columns |= {"arm": words(ARMS, arm)} if arms == 2 else {}
    columns |= {"cluster": identifiers("C", clusters).take(cluster)} if clusters else {}
    columns |= (
        {"death": np.where(lifetime <= elapsed[-1], visits[0] + lifetime, np.nan)} if risks.any() else {}
    )
    by_visit, mean_costs = {"score": scores}, None
    if costs is not None:
        mean_costs = _each("costs", costs, arms, "arm")
        check_numbers(0, costs=float(mean_costs.min()))
        means = np.where(elapsed > 0, mean_costs[arm, None], mean_costs[0])
        by_visit["cost"] = np.where(np.isnan(scores), np.nan, _costs(rng, means, health=level))
    study = _study(pd.DataFrame(columns), visits, by_visit, outcome.bounds(scores), time_unit, utility)

    later = [f"C(time)[T.{time}]" for time in visits[1:]]
    parameters = {"Intercept": intercept, "age": age_effect, "sex[T.male]": sex_effect}
    parameters |= dict(zip(later, change[1:], strict=True))
    if arms == 2:
        names = ["arm[T.treatment]", *(f"{name}:arm[T.treatment]" for name in later)]
        parameters |= dict(zip(names, benefit, strict=True))
    parameters |= outcome.parameters | {"sd_subject": sd_subject}
    parameters |= {"sd_slope": sd_slope, "correlation": correlation} if sd_slope else {}
    parameters |= {"sd_cluster": sd_cluster} if clusters else {}
    drift = sd_slope * elapsed
    sds = np.sqrt((sd_subject + correlation * drift) ** 2 + (1 - correlation**2) * drift**2 + sd_cluster**2)
    alive, years = np.exp(-np.outer(elapsed, hazards)), study.years_per_unit if utility else None
    truth = ScoreTruth(
        parameters=as_series(parameters),
        _outcome=outcome,
        _times=visits,
        _predictors=predictors,
        _alive=alive,
        _sds=sds,
        _offsets=offsets,
        _years_per_unit=years,
        _costs=mean_costs,
    )
    return study._with(truth)


def _visits(times: Sequence[float]) -> list[float]:
    """The times, with whole numbers as integers."""
    given = np.asarray(times)
    numeric = given.ndim == 1 and len(given) and given.dtype.kind in "iuf" and np.isfinite(given).all()
    if not numeric or (given[1:] <= given[:-1]).any():
        raise ModelError(f"times= lists the times of the visits in order, such as (0, 3, 12); got {times!r}.")
    return [int(time) if time == int(time) else time for time in given.tolist()]


def _each(name: str, value: Any, n: int, noun: str) -> Floats:
    if np.shape(value) not in ((), (n,)):
        raise ModelError(f"{name}= is one number, or one for each {noun} ({n}); got {value!r}.")
    for number in np.ravel(value).tolist():
        check_numbers(**{name: number})
    return np.full(n, value, dtype=float)


def _costs(rng: np.random.Generator, means: Floats, health: Floats) -> Floats:
    """Log-normal or zero, with these means by person and visit. `health` is standard normal by person."""
    own = -0.4 * health[:, None] + 0.8 * rng.standard_normal(means.shape) - (0.4**2 + 0.8**2) / 2
    return np.round(means * np.exp(own) * (rng.random(means.shape) < 0.7) / 0.7, 2)


def _dropped_out(rng: np.random.Generator, scores: Floats, chance: float, log_odds_ratio: float) -> Bools:
    """By person and visit, who has left. Only scores that were seen bear on it: it is missing at random."""
    earlier = (scores[:, :-1] - scores[:, 0].mean()) / (scores[:, 0].std() or 1)
    leaves = rng.random(earlier.shape) < expit(logit(chance) + log_odds_ratio * earlier)
    return np.logical_or.accumulate(np.column_stack([np.zeros(len(scores), dtype=bool), leaves]), axis=1)


def _study(
    people: pd.DataFrame,
    visits: list[float],
    by_visit: dict[str, Floats],
    bounds: tuple[float, float],
    time_unit: TimeUnit | None,
    utility: bool,
) -> SimulatedScores:
    rows = people.loc[people.index.repeat(len(visits))].reset_index(drop=True)
    rows.insert(1, "time", np.tile(visits, len(people)))
    for name, values in by_visit.items():
        rows.insert(2, name, values.ravel())
    roles: dict[str, Any] = {role: role for role in ("arm", "cluster", "death", "cost") if role in rows}
    meta, tables = read_scores(
        rows,
        bounds=bounds,
        time_unit=time_unit,
        utility=utility,
        reference={"arm": ARMS[0]} if "arm" in rows else None,
        death_coding="time",
        **roles,
    ).to_parts()
    del meta["kind"]
    return SimulatedScores(meta | {"source": "simulated data"}, tables)
