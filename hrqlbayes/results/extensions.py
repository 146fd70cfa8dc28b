"""The check that a file's name does not promise another format than it gets."""

from hrqlbayes.errors import StorageError
from hrqlbayes.results.netcdf import PathLike, as_path

_FORMATS = {
    "CSV": (".csv",),
    "Excel": (".xlsx",),
    "NetCDF": (".nc", ".nc4", ".netcdf", ".h5"),
    "HTML": (".html", ".htm"),
    "scoring syntax": (".r", ".do", ".sps"),
}
_OTHERS = ".xls .xlsm .ods .tsv .sav .dta .sas7bdat .rds .rdata .json .parquet .pkl .pdf .docx .zip .gz .py"
_KNOWN = {*_OTHERS.split(), *(ending for endings in _FORMATS.values() for ending in endings)}


def check_extension(path: PathLike, written: str, advice: str = "") -> None:
    """Refuse a name that ends as files of another format do. `written` is a key of `_FORMATS`."""
    ending, own = as_path(path).suffix.lower(), _FORMATS[written]
    if ending in _KNOWN and ending not in own:
        raise StorageError(
            f"Cannot write {path}: this writes {written}, but the name ends in {ending}. "
            f"End it in {own[0]}. {advice}".strip()
        )
