"""From a study and a specification to a design."""

from hrqlbayes.data.scores import Scores
from hrqlbayes.data.study import Study
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.errors import ModelError
from hrqlbayes.models.design import Design
from hrqlbayes.models.score_design import ScoreDesign
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.native.libraries import one_blas_thread


@one_blas_thread()
def build_design(study: Study, spec: Specification) -> Design:
    if isinstance(study, Scores):
        return ScoreDesign(study, spec)
    if not isinstance(study, Valuations):
        raise ModelError(
            f"A model takes the result of hb.read_valuations or hb.read_scores, not a {type(study).__name__}."
        )
    if spec.family == "gee":
        raise ModelError("beta_gee is for scores over time. For valuations use beta_regression.")
    return ValuationDesign(study, spec)
