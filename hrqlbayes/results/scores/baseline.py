"""Adjustment for baseline, by conditioning on what randomisation guarantees: that the arms start equal.

The model leaves the arms free to differ at baseline. An answer is adjusted by subtracting B d, where d holds
the estimated baseline differences and B = Cov(answer, d) Var(d)⁻¹. This is the constrained longitudinal
analysis of Liang and Zeger (2000), which on complete data agrees with ANCOVA.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_choice
from hrqlbayes.errors import ModelError
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.levels import Levels, chosen_levels, grid, label
from hrqlbayes.results.scores.score_prediction import Standardiser
from hrqlbayes.results.uncertainty import DeltaMethod


def wanted(enrolled: Enrolled, factor: str | None, adjust_baseline: bool | None) -> tuple[bool, list[str]]:
    """Whether to adjust differences in `factor`, and a sentence that says so."""
    check_choice("adjust_baseline", adjust_baseline, None, True, False)
    if factor is None or factor != enrolled.arm:
        if adjust_baseline:
            raise ModelError(
                "Only randomised arms are known to be equal at baseline, so adjust_baseline=True needs a "
                "comparison of the column declared with read_scores(arm=)."
            )
        return False, ["Not adjusted for baseline."] * (factor not in (None, enrolled.time))
    if len(enrolled.visits) == 1:
        if adjust_baseline:
            raise ModelError(
                "One visit has no baseline to adjust for. Put the baseline score in covariates=."
            )
        return False, ["With one visit, adjusted for baseline only if that score is among the covariates."]
    if adjust_baseline is False:
        return False, ["Not adjusted for baseline."]
    study, first = enrolled.study, enrolled.baseline
    where = f"{study.time} {label(enrolled.labels[first])}"
    start = first if study.visit_times is None else study.visit_times[first]
    numbered = start == 1 and first == 0 and study.time_unit is None
    if adjust_baseline is None and start > 0 and not numbered:
        raise ModelError(
            f"The first scores are at {where}, which may be after randomisation. If that is the baseline, "
            "give adjust_baseline=True. If not, give adjust_baseline=False, with any baseline score in "
            "covariates=."
        )
    return True, [f"Adjusted for baseline ({where}), at which randomised arms are equal."]


@dataclass(frozen=True, eq=False)
class Adjustment:
    means: Standardiser
    #: Every arm, within each subgroup; and the independent differences among them, as rows of ±1.
    cells: pd.DataFrame
    contrasts: Floats
    #: Those differences at baseline, by set.
    differences: Floats

    @classmethod
    def of(cls, means: Standardiser, subgroups: Levels) -> Self:
        enrolled, first = means.enrolled, means.enrolled.baseline
        arms = chosen_levels(enrolled, enrolled.arm)
        cells, size = grid(subgroups | arms), len(arms[str(enrolled.arm)])
        treated = np.flatnonzero(np.arange(len(cells)) % size)
        reference = treated - treated % size

        def gaps(visit: int) -> Floats:
            columns = means.mean_columns(cells, visit, first)
            return columns[treated] - columns[reference]

        at_baseline = gaps(first)
        for visit in enrolled.shares(enrolled.visits[enrolled.visits > first])[0]:
            same = np.isclose(gaps(visit), at_baseline, rtol=1e-9, atol=0).all(axis=1)
            if (same & at_baseline.any(axis=1)).any():
                time = enrolled.time or enrolled.study.time
                raise ModelError(
                    f"In this model the arms differ at {time} {label(enrolled.labels[visit])} just as at "
                    "baseline, so adjusting for baseline would remove the effect itself. Put "
                    f"C({time}) * {enrolled.arm} in covariates=, or give adjust_baseline=False."
                )
        kept = _independent(at_baseline)
        contrasts = np.zeros((len(kept), len(cells)))
        contrasts[range(len(kept)), treated[kept]], contrasts[range(len(kept)), reference[kept]] = 1, -1
        return cls(means, cells, contrasts, contrasts @ means.at_visit(cells, first))

    def slopes(self, values: Floats) -> Floats:
        """B, with a last axis over `differences` in place of the sets."""
        deviations = self.means.fit.uncertainty.deviations
        own = deviations(self.differences)
        if not np.isfinite(own).all():
            raise ModelError(
                "This fit has no standard errors, which the adjustment for baseline needs. "
                "See fit.diagnostics(), or give adjust_baseline=False."
            )
        return deviations(values) @ np.linalg.pinv(own)

    def __call__(self, values: Floats) -> Floats:
        adjusted: Floats = values - self.slopes(values) @ self.differences
        uncertainty, k = self.means.fit.uncertainty, len(self.differences)
        if not (k and isinstance(uncertainty, DeltaMethod) and np.isfinite(df := uncertainty.df)):
            return adjusted
        # B from a few clusters is noisy and fits them too well. This is the allowance that ANCOVA makes.
        left, centre = max(df - k, 2), adjusted[..., :1]
        return centre + (adjusted - centre) * np.sqrt((left + k) * (left + k - 1) / (left * (left - 1)))


def _independent(rows: Floats) -> list[int]:
    """Rows that span the others. The design decides, since a link makes equal effects look unlike."""
    unit = np.abs(rows).max(axis=0)
    scaled, kept = rows / np.where(unit > 0, unit, 1), list[int]()
    for row in range(len(rows)):
        if np.linalg.matrix_rank(scaled[[*kept, row]], tol=1e-8) > len(kept):
            kept.append(row)
    return kept
