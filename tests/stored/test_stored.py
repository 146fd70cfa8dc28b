import json
from pathlib import Path

import numpy as np
import pytest

from hrqlbayes.results.netcdf import FORMAT
from tests.stored.make import answers, load

FILES = sorted(Path(__file__).parent.glob("format-*/*.nc"))


def test_every_format_has_files():
    assert {path.parent.name for path in FILES} == {f"format-{number + 1}" for number in range(FORMAT)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_file_from_an_earlier_release_gives_the_same_answers(path):
    found = answers(load(path))
    for table, expected in json.loads(path.with_suffix(".json").read_text()).items():
        # Means may be worked out in single precision, or by another quadrature rule.
        np.testing.assert_allclose(found[table], expected, rtol=1e-5, atol=1e-5)
