"""A specification applied to a study: the rows, the columns, and the `ModelArrays` that they make."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.data.study import Study
from hrqlbayes.display import count
from hrqlbayes.engines.compiled.arrays import IndexedMatrix, ModelArrays, PairedChoices, consecutive
from hrqlbayes.errors import DataError, ModelError, NotEstimableError
from hrqlbayes.models import boundary
from hrqlbayes.models.formula import Encoding, aliased, formula_variables
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification

MAX_COEFFICIENTS = 2500


class Design:
    """What valuation studies and studies of scores share. Its subclasses supply the leading columns.

    The coefficients that users see, `beta`, follow `terms`: the leading terms (the intercept, and the state
    terms of a valuation study), then the covariates. The `problem` has coefficients of its own, from which
    `to_beta` gives these: groups of random effects first, and steps in place of ordered or smoothed levels.
    """

    #: The leading terms, and their columns.
    leading_terms: tuple[str, ...]
    leading: IndexedMatrix
    #: The columns of each group of effects, over the distinct rows of `leading`.
    group_columns: dict[str, Floats]
    #: The leading terms as a function of the groups and of the problem's own leading coefficients.
    leading_map: Floats
    #: The sizes of the groups, in order. One may have no columns of its own, and act through `leading_map`.
    groups: dict[str, int]
    offset = 0.0
    time: Floats | None = None

    def __init__(
        self, study: Study, spec: Specification, formula: str | None, *, left_out: Bools | None = None
    ) -> None:
        """`left_out` marks the rows of the study's frame that are not to be fitted."""
        if spec.groups or spec.shared_levels or spec.random_effects == "scale":
            raise ModelError("groups, shared_levels and random_effects='scale' are not available yet.")
        self.study, self.spec = study, spec
        self.notes: list[str] = []
        self._formulas = formula, None if spec.dispersion == "severity" else spec.dispersion
        variables = dict.fromkeys(v for own in self._formulas if own for v in formula_variables(own))
        table = study.frame
        #: The variables of both formulas, typed, for every row of the study.
        self.all_rows = pd.DataFrame({name: study.column(name) for name in variables}, index=table.index)
        for name, column in self.all_rows.items():
            if column.dtype.kind == "f" and np.array_equal(column, table[study.outcome], equal_nan=True):
                raise ModelError(f"{name!r} is the outcome, so it cannot be a covariate too.")
        scored = table[study.outcome].notna()
        if left_out is not None:
            scored &= ~left_out
        #: The positions in the study's frame of the rows that are fitted.
        self.rows: Ints = np.flatnonzero(scored & self.all_rows.notna().all(axis=1))
        #: The rows that are left out for want of a covariate: `row`, `person`, `reason`.
        self.dropped = self._log_incomplete(self.all_rows[scored].isna(), table[study.person])
        if not len(self.rows):
            raise DataError(
                f"{study.source}: no row has a score and every covariate ({', '.join(variables)})."
            )
        #: The fitted rows of `all_rows`, under their numbers in the file, which errors name.
        self.frame = self.all_rows.iloc[self.rows].set_axis(study.source_rows[self.rows])
        self.table = table.iloc[self.rows].reset_index(drop=True)
        self.person, self.people = pd.factorize(self.table[study.person])

        #: The scores as they were read; `y` is what is fitted.
        self.observed: Floats = self.table[study.outcome].to_numpy(np.float64)
        self.y = boundary.shifted(self.observed, study.bounds, spec.boundary)
        self.family = boundary.family_for(self.y, study.bounds, spec)
        self.boundary_note = boundary.describe(self.observed, study.bounds, spec, self.family)
        self.covariates, self.dispersion = (
            Encoding(own, self.frame, study.reference) for own in self._formulas
        )
        #: What is subtracted from the covariates' columns.
        self.centre = np.zeros(len(self.covariates.names))
        self.effects = self._count_effects()

    def _log_incomplete(self, missing: pd.DataFrame, people: pd.Series) -> pd.DataFrame:
        missing = missing[missing.any(axis=1)]
        reasons = [f"no {', '.join(missing.columns[row])}" for row in missing.to_numpy(bool)]
        if reasons:
            names = ", ".join(missing.columns[missing.any()])
            self.notes.append(f"{count(len(reasons), 'row')} dropped for a missing covariate ({names}).")
        rows = self.study.source_rows[missing.index]
        return pd.DataFrame({"row": rows, "person": people[missing.index].to_numpy(), "reason": reasons})

    def _count_effects(self) -> int:
        if self.spec.covariance is not None:
            return 0
        most, kind = np.bincount(self.person).max(), self.study.person_kind
        if self.spec.random_effects == "slope" and most < 3:
            raise NotEstimableError(f"A random slope is not estimable: no {kind} has three scores.")
        if self.spec.random_effects and most == 1:
            self.notes.append(f"Each {kind} has one score, so the model has no {kind} effects.")
            return 0
        if self.spec.random_effects and len(self.people) < 3:
            raise NotEstimableError(
                f"The SD between {kind}s is not estimable from {len(self.people)}. Use random_effects=False."
            )
        return 2 if self.spec.random_effects == "slope" else int(self.spec.random_effects)

    @property
    def terms(self) -> tuple[str, ...]:
        return (*self.leading_terms, *self.covariates.names)

    @property
    def person_weights(self) -> Floats:
        """A weight for each fitted row, so that each person counts once and the weights add up to 1."""
        return 1 / (np.bincount(self.person)[self.person] * len(self.people))

    def covariate_matrix(self, frame: pd.DataFrame) -> Floats:
        """The columns of the terms after the leading ones, for any rows."""
        return self.covariates.matrix(frame) - self.centre

    def dispersion_matrix(self, frame: pd.DataFrame) -> Floats:
        return np.column_stack([np.ones(len(frame)), self.dispersion.matrix(frame)])

    @property
    def dispersion_terms(self) -> tuple[str, ...]:
        return ("Intercept", *self.dispersion.names)

    def _choices(self) -> PairedChoices | None:
        return None

    def _dispersion_part(self) -> IndexedMatrix:
        if not self.dispersion.names:
            return IndexedMatrix(np.ones((1, 1)), np.zeros(len(self.y), dtype=np.int64))
        return IndexedMatrix.of(self.dispersion_matrix(self.frame))

    @cached_property
    def to_beta(self) -> Floats:
        (rows, columns), others = self.leading_map.shape, len(self.covariates.names)
        return np.block(
            [[self.leading_map, np.zeros((rows, others))], [np.zeros((others, columns)), np.eye(others)]]
        )

    def _own_columns(self, leading: Floats, group_columns: dict[str, Floats]) -> Floats:
        """The problem's leading columns."""
        matrix = leading @ self.leading_map
        for name, span in zip(self.groups, consecutive(list(self.groups.values())), strict=True):
            matrix[:, span] += group_columns.get(name, 0.0)
        return matrix

    @cached_property
    def additive(self) -> ModelArrays:
        """The problem in `terms`, without groups of effects."""
        parts = (self.leading, IndexedMatrix.of(self.covariate_matrix(self.frame)))
        return ModelArrays(
            family=self.family,
            y=self.y,
            person=self.person,
            parts=parts[: 1 + bool(self.covariates.names)],
            dispersion=self._dispersion_part(),
            effects=self.effects,
            time=self.time,
            offset=self.offset,
            choices=self._choices(),
        )

    @cached_property
    def problem(self) -> ModelArrays:
        """The model as it is estimated."""
        plain = self.additive
        first = IndexedMatrix(self._own_columns(self.leading.matrix, self.group_columns), self.leading.index)
        return replace(plain, parts=(first, *plain.parts[1:]), groups=tuple(self.groups.values()))

    def inestimable(self, additive: ModelArrays) -> list[str]:
        """A sentence for each term that the rows of `additive`, or of a subset of it, cannot estimate."""
        matrix = _distinct_rows(additive)
        if additive.choices is not None:
            matrix = np.vstack([matrix, additive.choices.pairs.matrix])
        problems = aliased(matrix, self.terms, to_fit=True)
        if additive.dispersion.width > 1:
            found = aliased(additive.dispersion.matrix, self.dispersion_terms, to_fit=True)
            problems = [*problems, *(f"In the dispersion: {sentence}" for sentence in found)]
        return list(problems)

    def _check(self) -> None:
        """Refuse a design that cannot be estimated. A subclass calls this last."""
        width = sum(self.groups.values()) + len(self.terms)
        if width > MAX_COEFFICIENTS:
            raise ModelError(
                f"The model has {width:,} coefficients, counting clusters and state effects. "
                f"The limit is {MAX_COEFFICIENTS:,}."
            )
        if repeated := [name for name in self.names if self.names.count(name) > 1]:
            raise ModelError(f"Two terms would be called {repeated[0]!r}. Rename the column.")
        if problems := self.inestimable(self.additive):
            more = [f"And {len(problems) - 8} more."] * (len(problems) > 8)
            raise NotEstimableError(
                "\n".join(
                    [
                        f"{self.study.source}: some terms are not estimable.",
                        *problems[:8],
                        *more,
                        self._remedy,
                    ]
                )
            )
        if len(self.y) <= len(self.terms):
            raise NotEstimableError(
                f"{len(self.terms)} coefficients and a spread are not estimable from {len(self.y)} rows."
            )

    _remedy = "Drop such terms, or merge sparse categories."

    @property
    def person_names(self) -> tuple[str, ...]:
        return (f"sd_{self.study.person_kind}", "sd_slope", "correlation")[: (0, 1, 3)[self.effects]]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The rows of `summary()`, in the order of `reported`."""
        if self.spec.family == "gee":
            return self.terms
        spread = self.family.dispersion_name
        dispersion = [spread, *(f"log_{spread}:{term}" for term in self.dispersion_terms[1:])]
        others = [*self.family.cut_names, *["theta"] * self.spec.hybrid, *self.person_names]
        return (*self.terms, *dispersion, *others, *(f"sd_{name}" for name in self.groups))

    def reported(self, parameters: Parameters) -> Floats:
        """The values of `names`, shape (draws, names)."""
        p = parameters
        dispersion = np.exp(p.dispersion[:, :1]), p.dispersion[:, 1:]
        return np.column_stack(
            [p.beta, *dispersion, p.cuts, np.exp(p.log_theta), p.person, *p.scales.values()]
        )

    def parameters(self, x: Floats, seed: int = 0) -> Parameters:
        """Rows of the problem's shared parameters, under the names that users see."""
        layout = self.problem.layout
        own = x[:, layout.coefficients]
        spans = dict(zip(self.groups, consecutive(list(self.groups.values())), strict=True))
        return Parameters(
            beta=own @ self.to_beta.T,
            dispersion=x[:, layout.dispersion],
            cuts=x[:, layout.cuts],
            log_theta=x[:, layout.log_theta],
            person=x[:, layout.person],
            scales=dict(zip(self.groups, x[:, layout.scales].T, strict=True)),
            weights={name: own[:, spans[name]] for name in self.group_columns},
            seed=seed,
        )

    def fitted_predictor(
        self, parameters: Parameters, rows: Ints | slice, without: Sequence[str] = ()
    ) -> Floats:
        """The predictor of fitted rows, shape (rows, draws), without person effects and the groups named."""
        names = [name for name in self.group_columns if name not in without]
        cells = self.leading.index[rows]
        columns = np.hstack(
            [self.additive.design(rows), *(self.group_columns[name][cells] for name in names)]
        )
        eta = columns @ np.hstack([parameters.beta, *(parameters.weights[name] for name in names)]).T
        return eta + self.offset if self.offset else eta

    def fitted_dispersion(self, parameters: Parameters, rows: Ints | slice) -> Floats:
        """log σ or log φ of fitted rows, shape (rows, draws); or (1, draws) if it does not vary."""
        part = self.additive.dispersion
        return (part.rows(rows) if part.width > 1 else part.matrix) @ parameters.dispersion.T

    def random_sd(self, parameters: Parameters, time: float = 0.0) -> Floats:
        """By draw, the SD of all that a population mean integrates out, `time` after the first visit."""
        variance = parameters.scales.get("cluster", np.zeros(len(parameters))) ** 2
        if self.effects:
            sd, *slope = parameters.person.T
            variance = variance + sd**2
            if slope:
                variance = variance + time * slope[0] * (2 * slope[1] * sd + time * slope[0])
        return np.sqrt(np.maximum(variance, 0))


def _distinct_rows(problem: ModelArrays) -> Floats:
    key = problem.parts[0].index * len(problem.parts[-1].matrix) + problem.parts[-1].index
    return problem.design(np.unique(key, return_index=True)[1])
