"""The design of a trial or cohort."""

import numpy as np
import pandas as pd

from hrqlbayes.data.scores import Scores
from hrqlbayes.engines.compiled.arrays import IndexedMatrix
from hrqlbayes.errors import ModelError, NotEstimableError
from hrqlbayes.models.design import Design
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.specification import Specification


def _default_formula(study: Scores) -> str | None:
    """Visit, or visit by arm."""
    factors = [f"C({as_formula([study.time])})"] if study.time and len(study.visits) > 1 else []
    return " * ".join([*factors, *([str(as_formula([study.arm]))] if study.arm else [])]) or None


class ScoreDesign(Design):
    study: Scores

    def __init__(self, study: Scores, spec: Specification) -> None:
        if options := spec.valuation_options + ["dispersion='severity'"] * (spec.dispersion == "severity"):
            raise ModelError(f"{options[0]} is about health states, so it needs data from read_valuations.")
        super().__init__(study, spec, _default_formula(study) if spec.covariates is None else spec.covariates)
        #: For each fitted row, its place among the study's visits.
        self.visit = study.visit_index[self.rows]
        if self.effects == 2:
            if study.visit_times is None:
                raise ModelError(
                    "A random slope needs the visits' times. Give them to read_scores as visits=."
                )
            self.time = (study.visit_times - study.visit_times[0])[self.visit]

        #: For each fitted row, its place among `clusters`.
        self.cluster, self.clusters = np.zeros(len(self.y), dtype=np.int64), pd.Index([])
        if study.cluster is not None:
            self.cluster, self.clusters = pd.factorize(self.table[study.cluster], sort=True)
            if len(self.clusters) < 3:
                raise NotEstimableError(
                    f"The spread between {len(self.clusters)} clusters is not estimable. Leave out cluster=."
                )
        size = len(self.clusters) if spec.family != "gee" else 0
        self.groups = {"cluster": size} if size else {}
        self.leading_terms = ("Intercept",)
        self.leading = IndexedMatrix(np.ones((max(size, 1), 1)), self.cluster * bool(size))
        self.leading_map = np.eye(1, size + 1, size)
        self._check()
        self.group_columns = {"cluster": np.eye(size)} if size else {}
