"""The factory of models that users write in PyMC."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hrqlbayes.data.study import Study
from hrqlbayes.model import Model
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.specification import Specification
from hrqlbayes.native.libraries import import_pymc

if TYPE_CHECKING:
    from hrqlbayes.models.custom.rows import Rows


def custom_model(
    data: Study,
    function: Callable[["Rows"], object],
    *,
    covariates: str | Sequence[str] | None = None,
    state_terms: Sequence[str] = (),
    merge_levels: Mapping[str, Any] | Sequence[Any] | None = None,
) -> Model:
    """A model that you write in PyMC. Its fit gives the same answers as any other.

    Parameters
    ----------
    data : Valuations or Scores
        From `read_valuations` or `read_scores`.
    function : callable
        It takes `rows`, and runs inside a `pm.Model` with the dimensions `term`, `person` and `row`. `rows`
        has `X` (the intercept, state terms and covariates), `y`, `person`, `levels` or `time`, and
        `rows["column"]`. The function names the scores `y` and their expected value `mean`. Variables along
        `person` are person effects, which population means integrate out. The others, but for those along
        `row`, are the rows of `summary()`.
    covariates : str or list of str, optional
        The covariates of `rows.X`, as for `beta_regression`. For scores the default is visit, or visit by
        arm.
    state_terms, merge_levels : optional
        Valuations: the state terms of `rows.X`, as for `beta_regression`.

    Returns
    -------
    Model
        Checked, and ready for `sample`.

    Raises
    ------
    ModelError
        If the function breaks one of these rules. The message says how.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> import pymc as pm
    >>> def heavy_tails(rows):
    ...     beta = pm.Normal("beta", 0, 1, dims="term")
    ...     effect = pm.Normal("effect", 0, pm.HalfNormal("sd_respondent", 0.5), dims="person")
    ...     mean = pm.Deterministic("mean", rows.X @ beta + effect[rows.person], dims="row")
    ...     pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma", 0.5), observed=rows.y, dims="row")
    >>> model = hb.custom_model(hb.load_example("sf6d"), heavy_tails, covariates="age + sex")
    >>> sorted(variable.name for variable in model.to_pymc().free_RVs)
    ['beta', 'effect', 'sd_respondent', 'sigma']
    """
    import_pymc()
    from hrqlbayes.models.custom.definition import Custom

    columns = Specification(
        family="linear",
        covariates=as_formula(covariates),
        random_effects=False,
        state_terms=state_terms,
        merge_levels=merge_levels,
    )
    return Model(Custom(data, columns, [function]))
