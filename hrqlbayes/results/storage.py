"""Saving a fit with its study, and loading it again."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pandas as pd

from hrqlbayes.data.study import Study
from hrqlbayes.errors import ModelError, StorageError
from hrqlbayes.results import extensions, kinds, migrations
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.netcdf import PathLike, as_storage_error, read_tree, versions, write_tree

if TYPE_CHECKING:
    from xarray import Dataset

    from hrqlbayes.results.choices.fits import ChoiceFit
    from hrqlbayes.results.fit import Fit
    from hrqlbayes.results.valuations.value_set import ValueSet

_loaded: WeakKeyDictionary[BaseFit, dict[str, str]] = WeakKeyDictionary()


def _as_group(table: pd.DataFrame) -> Dataset:
    """Columns go by number and text as codes, since NetCDF has no missing text and no "/" in a name."""
    import xarray as xr

    variables = {}
    for number, (name, cells) in enumerate(table.items()):
        values, attrs = cells.to_numpy(), {"column": json.dumps(name)}
        if cells.dtype.kind not in "if":
            values, levels = pd.factorize(cells)
            attrs["levels"] = json.dumps(levels.tolist())
        variables[f"column_{number}"] = ("record", values, attrs)
    return xr.Dataset(variables)


def _as_table(group: Dataset) -> pd.DataFrame:
    columns = {}
    for number in range(len(group.data_vars)):
        variable = group[f"column_{number}"]
        cells: Any = variable.to_numpy()
        if "levels" in variable.attrs:
            cells = pd.array(json.loads(variable.attrs["levels"]), dtype="str").take(cells, allow_fill=True)
        columns[json.loads(variable.attrs["column"])] = cells
    return pd.DataFrame(columns)


def fitted_with(fit: BaseFit) -> dict[str, str]:
    """The library versions that made the fit: those of today, unless it was loaded."""
    return dict(_loaded.get(fit) or versions())


def save(fit: BaseFit, path: PathLike) -> None:
    """Write the fit as a NetCDF file, which `hb.load`, ArviZ and xarray open.

    The file holds the study too: every column that was read, and the people who were excluded. To share a
    value set without anyone's answers, use ``fit.value_set().save``.

    Parameters
    ----------
    path : str or Path
        By custom it ends in ".nc". An existing file is replaced only once the new one is whole.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> fit.save("fit.nc")
    """
    extensions.check_extension(path, "NetCDF")
    study, tables = fit.data.to_parts()
    meta = {
        "model": fit.definition.kind,
        "method": fit.method,
        "specification": fit.spec.to_dict(),
        "seed": getattr(fit, "seed", None),
        "terms": list(fit.definition.names),
        "data_hash": fit.data.fingerprint,
        "fitted_with": fitted_with(fit),
        "study": study,
    }
    groups = {**fit.groups(), "observed_data": fit.definition.observed_data()}
    write_tree(path, "fit", meta, groups | {f"study_{name}": _as_group(t) for name, t in tables.items()})


def _restore_fit(meta: Mapping[str, Any], groups: Mapping[str, Dataset], code: Any) -> Any:
    own = {name: group for name, group in groups.items() if not name.startswith("study_")}
    tables = {name.removeprefix("study_"): _as_table(groups[name]) for name in groups if name not in own}
    study = Study.from_parts(meta["study"], tables)
    if study.fingerprint != meta["data_hash"]:
        raise ValueError("its data are not those that were fitted. Fit the model again.")
    kind = meta.get("model", "regression")  # Format 1 had no other.
    definition = kinds.definition_class(kind).restore(study, meta["specification"], code)
    if list(definition.names) != meta["terms"]:
        raise ValueError(
            f"it was fitted with the terms {', '.join(meta['terms'])}, but its specification now gives "
            f"{', '.join(definition.names)}. Fit the model again."
        )
    fit = kinds.fit_class(kind, meta["method"]).restore(definition, own)
    _loaded[fit] = meta["fitted_with"]
    return fit


def load(
    path: PathLike, *, model: Callable[..., object] | Sequence[Callable[..., object]] | None = None
) -> Fit | ChoiceFit | ValueSet:
    """Open a file from ``fit.save`` or ``value_set.save``. No code in the file is ever run.

    Parameters
    ----------
    path : str or Path
        The file.
    model : callable or list of callable, optional
        For a fit of `custom_model` or `Model.extend`: its function, or its functions in order. Without them
        a custom fit has only its draws and summary, and an extended one cannot be fitted again.

    Returns
    -------
    Fit or ValueSet
        It answers all that it did before it was saved.

    Raises
    ------
    StorageError
        If the file is missing, truncated, damaged, from another program or from a newer release; or if
        `model` is not what was fitted.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> fit.save("fit.nc")
    >>> hb.load("fit.nc").title
    'Linear regression with respondent effects, by ML'
    """
    from hrqlbayes.results.valuations import value_set

    kind, meta, groups = read_tree(path)
    if kind not in ("fit", "value_set"):
        raise StorageError(f"{path} holds a {kind!r}, which this release does not know. Upgrade hrqlbayes.")
    if model is not None and meta.get("model") not in ("custom", "extended"):
        raise ModelError(f"{path} holds no custom or extended model, so it needs no model=. Leave that out.")
    with as_storage_error(path, "cannot be loaded."):
        meta = migrations.migrate(kind, meta)
        return (
            _restore_fit(meta, groups, model) if kind == "fit" else value_set.ValueSet.restore(meta, groups)
        )
