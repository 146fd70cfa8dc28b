"""A digest of a study, by which a stored fit knows its data. It must never change for a stored study."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import pandas as pd


def fingerprint(meta: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> str:
    """The SHA-256 of a study's settings and tables, without what only says how they were read."""
    meaning = {key: value for key, value in meta.items() if key not in ("source", "notes", "doubts")}
    digest = hashlib.sha256(json.dumps(meaning, sort_keys=True).encode())
    for name in sorted(tables.keys() & {"rows", "choices", "exclusions", "withdrawn", "weights"}):
        table = tables[name]
        for column in sorted(table.columns):
            cells = table[column]
            digest.update(json.dumps([name, column, len(cells)]).encode())
            digest.update(cells.isna().to_numpy().tobytes())
            if cells.dtype.kind in "if":
                digest.update((cells.fillna(0).to_numpy() + 0).astype(f"<{cells.dtype.kind}8").tobytes())
            else:
                digest.update(json.dumps(cells.fillna("").tolist()).encode())
    return digest.hexdigest()
