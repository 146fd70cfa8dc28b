import json
from pathlib import Path

import numpy as np
import pytest

import hrqlbayes as hb
from hrqlbayes.results.netcdf import FORMAT
from tests.stored.make import answers


@pytest.mark.parametrize("version", range(1, FORMAT))
@pytest.mark.parametrize("name", ["mcmc", "smooth", "ml", "gee", "value_set"])
def test_a_file_from_an_earlier_release_gives_the_same_answers(version, name):
    path = Path(__file__).with_name(f"format-{version}") / f"{name}.nc"
    found = answers(hb.load(path))
    for table, expected in json.loads(path.with_suffix(".json").read_text()).items():
        # Means may be worked out in single precision, or by another quadrature rule.
        np.testing.assert_allclose(found[table], expected, rtol=1e-5, atol=1e-5)
