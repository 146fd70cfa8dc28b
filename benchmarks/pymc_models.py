"""The same models and default priors, written by hand in PyMC. Nothing here uses hrqlbayes.

They take the short cuts that a practised user would: orthonormal columns, one predictor for each distinct
state, the normal CDF on censored rows only and, in the centred form, person effects centred on the intercept.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from benchmarks.studies import DIMENSIONS, REFERENCE_DATA, Study

FORMS = ("centred", "non-centred")
REPORTED = ("Intercept", "beta", "phi", "sigma", "log_sigma:severity", "theta", "sd_respondent", "sd_subject")


def levels(study: Study, states: Any) -> pd.DataFrame:
    digits = [list(map(int, str(state))) for state in states]
    return pd.DataFrame(digits, columns=DIMENSIONS[str(study.instrument)])


def state_columns(study: Study, states: Any) -> pd.DataFrame:
    table = levels(study, states)
    columns = pd.get_dummies(table.astype(str), prefix_sep="", drop_first=True, dtype=float)
    if "N3" in study.options.get("state_terms", ()):
        columns["N3"] = 1.0 * (table == 3).any(axis=1)
    return columns


def _columns(study: Study, frame: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
    """The distinct rows of the design without its intercept, and each row's place among them."""
    if study.instrument:
        index, states = pd.factorize(frame["state"], sort=True)
        return state_columns(study, states), index
    from formulaic import model_matrix

    return pd.DataFrame(model_matrix(study.options["covariates"], frame)).iloc[:, 1:], slice(None)


def _orthonormal_effects(gram: Any, scale: float) -> Any:
    effects = pm.Normal("effects", 0, scale, shape=len(gram))
    return pm.Deterministic("beta", np.linalg.inv(np.linalg.cholesky(gram).T) @ effects, dims="term")


def _free(study: Study, columns: pd.DataFrame, index: Any, scale: float) -> tuple[Any, Any]:
    """The level about which people vary, and the rest of the predictor of each distinct row."""
    matrix = columns.to_numpy()
    mean = matrix[index].mean(axis=0)
    beta = _orthonormal_effects(np.cov(matrix[index].T, bias=True), scale)
    average = pm.Normal("average", np.mean(study.bounds) if study.family == "linear" else 0, 1.5 * scale)
    pm.Deterministic("Intercept", average - mean @ beta)
    return average, (matrix - mean) @ beta


def _monotone(columns: pd.DataFrame, scale: float) -> tuple[Any, Any]:
    dimension = np.array([name[:-1] for name in columns])
    steps = pm.HalfNormal("fall", 3 * scale) * pm.Dirichlet("shares", np.ones(len(dimension)))
    beta = pm.Deterministic("beta", -1.0 * np.tril(dimension[:, None] == dimension) @ steps, dims="term")
    return pm.TruncatedNormal("Intercept", 1, scale / 2, upper=1), columns.to_numpy() @ beta


def _hybrid(study: Study, columns: pd.DataFrame, index: Any, scale: float) -> tuple[Any, Any]:
    choices = pd.read_csv(REFERENCE_DATA / str(study.source) / "choices.csv")
    pairs = (choices["choice"] == "A").groupby([choices["state_a"], choices["state_b"]]).agg(["sum", "size"])
    a, b = (state_columns(study, pairs.index.get_level_values(side)).to_numpy() for side in (0, 1))
    matrix, sizes = columns.to_numpy(), pairs["size"].to_numpy()
    gram = matrix[index].T @ matrix[index] + ((a - b).T * sizes) @ (a - b)
    theta = pm.LogNormal("theta", np.log(5 / scale), 1.5)
    beta = _orthonormal_effects(gram / len(index), scale * pm.math.sqrt(5 / scale / theta))
    pm.Binomial("chose_a", sizes, logit_p=theta * ((a - b) @ beta), observed=pairs["sum"].to_numpy())
    return 1.0, matrix @ beta


def _sigma_by_state(study: Study, frame: pd.DataFrame, index: Any, scale: float) -> Any:
    table = levels(study, np.sort(frame["state"].unique())) - 1
    severity = (table.sum(axis=1) / table.max().sum()).to_numpy()
    mean, sd = severity[index].mean(), severity[index].std()
    average, slope = pm.HalfNormal("average_sigma", scale), pm.Normal("log_sigma:severity", 0, 1 / sd)
    pm.Deterministic("sigma", average * pm.math.exp(-slope * mean))
    return average * pm.math.exp(slope * (severity - mean))


def build(study: Study, frame: pd.DataFrame, form: str, swappable: bool = False) -> Any:
    """With `swappable`, the rows of a beta model are data that can change without compiling again."""
    columns, index = _columns(study, frame)
    (person, people), y = pd.factorize(frame[study.person]), frame[study.outcome].to_numpy()
    scale = 2.0 if study.family == "beta" else float(np.ptp(study.bounds)) / 2
    with pm.Model(coords={"term": list(columns)}) as model:
        if study.options.get("monotone"):
            level, rest = _monotone(columns, scale)
        elif study.options.get("hybrid"):
            level, rest = _hybrid(study, columns, index, scale)
        else:
            level, rest = _free(study, columns, index, scale)
        sd = pm.HalfNormal(f"sd_{study.person}", scale)
        if form == "centred":
            own = pm.Normal("own", level, sd, shape=len(people))
        else:
            own = level + sd * pm.Normal("z", shape=len(people))
        if swappable:
            index, person, y = pm.Data("index", index), pm.Data("person", person), pm.Data("value", y)
        eta = rest[index] + own[person]

        if study.family == "beta":
            pm.Beta("y", mu=pm.math.invlogit(eta), nu=pm.LogNormal("phi", 2.5, 2), observed=y)
            return model
        varying = "dispersion" in study.options
        sigma = _sigma_by_state(study, frame, index, scale) if varying else pm.HalfNormal("sigma", scale)
        if (limit := study.options.get("censored_below")) is None:
            pm.Normal("y", eta, sigma, observed=y)
            return model
        seen, below = np.flatnonzero(y > limit), np.flatnonzero(y <= limit)
        pm.Normal("y", eta[seen], sigma[index[seen]] if varying else sigma, observed=y[seen])
        latent = pm.Normal.dist(eta[below], sigma[index[below]] if varying else sigma)
        pm.Potential("censored", pm.logcdf(latent, float(limit)))
    return model
