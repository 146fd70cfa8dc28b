"""SPSS, Stata and SAS files: their cells, labels and dates."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

#: By extension, the name of pyreadstat's reader.
LABELLED = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}

# A date is stored as a count, and only the family of its display format tells of what. Each entry has the
# formats, the unit as NumPy names it, and how many of that unit make one count.
_STATA = (("%-?t?d", "D", 1), ("%-?t[cC]", "ms", 1), ("%-?tm", "M", 1), ("%-?tq", "M", 3), ("%-?th", "M", 6))
_SAS_SECONDS = (
    "DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|[A-Z]{3}DFDT|(E|B|IS)8601(D[TNXZ]|LX)"
)
_SAS_DAYS = (
    "DDMMYY|MMDDYY|YYMM|YYMON|YYQ|YYWEEK|MMYY|MONYY|(WORD|WEEK)DAT|NLDATE|[A-Z]{3}DF(D[DEN]|MY|W[DK]X)"
    r"|(E|B|IS)8601DA|(DATE|DAY|DOWNAME|JULDAY|JULIAN|MINGUO|MONNAME|MONTH|NENGO|QTRR?|WEEKDAY|YEAR)[\d.]*$"
)
_SAS = ((_SAS_SECONDS, "s", 1), (_SAS_DAYS, "D", 1))
_SPSS = (("[AEJS]?DATE|MOYR|QYR|WKYR|YMDHMS", "s", 1),)
_CLOCKS = {
    "dta": ("1960-01", _STATA),
    "sas7bdat": ("1960-01", _SAS),
    "xport": ("1960-01", _SAS),
    "sav": ("1582-10-14", _SPSS),
    "por": ("1582-10-14", _SPSS),
}


def read_labelled(
    content: bytes, kind: str, encoding: str | None
) -> tuple[pd.DataFrame, dict[str, dict[Any, str]], frozenset[str]]:
    """The cells, the labels of codes by column, and the columns that the file calls nominal."""
    import pyreadstat

    options = {"encoding": encoding} if encoding else {}
    reader = getattr(pyreadstat, f"read_{kind}")
    cells, meta = reader(io.BytesIO(content), disable_datetime_conversion=True, **options)
    epoch, families = _CLOCKS[kind]
    for name in cells.columns:
        shown = meta.original_variable_types.get(name) or ""
        shown = shown if kind == "dta" else shown.upper()
        family = next((family for family in families if re.match(family[0], shown)), None)
        if family is not None and meta.readstat_variable_types[name] != "string":
            counts = np.floor(cells[name].to_numpy(dtype=float, na_value=np.nan)) * family[2]
            days = (np.datetime64(epoch) + counts.astype(f"timedelta64[{family[1]}]")).astype("datetime64[D]")
            cells[name] = pd.Series(days.astype(str)).mask(np.isnan(counts))
        elif kind == "dta" and re.match("%-?tw", shown):
            cells[name] = _stata_weeks(cells[name].astype(float))
        elif meta.readstat_variable_types[name] == "float" and cells[name].dtype.kind == "f":
            # Stata stores four-byte floats by default, which the table gives back as they were typed.
            cells[name] = cells[name].astype(np.float32)
    nominal = frozenset(name for name, measure in meta.variable_measure.items() if measure == "nominal")
    return cells, meta.variable_value_labels, nominal


def _stata_weeks(counts: pd.Series) -> pd.Series:
    """The first day of each week. Stata has 52 in every year, counted from 1 January."""
    years = np.datetime64("1960") + (counts // 52).to_numpy().astype("timedelta64[Y]")
    days = years + (7 * np.floor(counts % 52)).to_numpy().astype("timedelta64[D]")
    return pd.Series(days.astype(str)).mask(counts.isna())
