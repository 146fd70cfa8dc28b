"""The mean of a regression as a function of its predictor, averaged over a population."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.families.base import Curve, Family
from hrqlbayes.native.chebyshev import Series, terms_needed


@dataclass(frozen=True, eq=False)
class Population:
    """The spread of people about a state's predictor. It holds no individual's covariates.

    The mean is the sum of `shares` × (the family's mean at the predictor + `shifts`), both of shape
    (nodes, sets), over a normal effect with this `sd`.
    """

    family: Family
    cuts: Floats
    sd: Floats
    shifts: Floats
    shares: Floats

    @classmethod
    def of(
        cls, family: Family, *, cuts: Floats, sd: Floats, slopes: Floats, columns: Floats, weights: Floats
    ) -> Self:
        """People with these covariate columns and weights that add up to 1; `slopes` is (columns, sets)."""
        average = weights @ columns
        shifts = (average @ slopes)[None]
        shares: Floats = np.ones((1, len(sd)))
        if family.link != "identity" and np.ptp(columns, axis=0).any():
            nodes, shares = _condense(columns - average, weights, slopes)
            shifts = shifts + nodes[:, None]
        return cls(family, cuts, sd, shifts, shares)

    def curve(self, span: tuple[float, float], points: int) -> Curve:
        """The mean as a function of a predictor within `span`, for use on about `points` states."""
        if self.family.link == "identity":
            return (lambda eta: eta + self.shifts) if self.shifts.any() else np.asarray
        terms = terms_needed(*span)
        wide = span[0] + float(self.shifts.min()), span[1] + float(self.shifts.max())
        inner = self.family.mean_curve(self.cuts, self.sd, wide, min(points, terms) * len(self.shifts))

        def mixed(eta: Floats) -> Floats:
            parts = (
                share * inner(eta + shift) for shift, share in zip(self.shifts, self.shares, strict=True)
            )
            return sum(parts, np.zeros(()))

        return Series(mixed, *span, len(self.sd)) if points > terms else mixed


def _condense(columns: Floats, weights: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """A few nodes, with weights for each set, that average any smooth curve as all the people do.

    The curve is replaced by its Chebyshev interpolant, whose average needs only the people's moments.
    """
    sets = slopes.shape[1]
    half = max(0.1, *(np.abs(columns[block] @ slopes).max() for block in blocks(len(columns), sets)))
    terms = terms_needed(-half, half)
    moments = np.zeros((terms, sets))
    for block in blocks(len(columns), 4 * sets):
        twice = columns[block] @ slopes * (2 / half)
        before, current = np.ones_like(twice), twice / 2
        for moment in moments[1:]:
            moment += weights[block] @ current
            before, current = current, twice * current - before
    moments[0] = 0.5
    angles = np.pi * (np.arange(terms) + 0.5) / terms
    return half * np.cos(angles), np.cos(np.outer(angles, np.arange(terms))) @ moments * (2 / terms)
