"""A quick slice of the checks of coverage, and the command that runs them."""

import numpy as np
import pandas as pd
import pytest

from validation.__main__ import main
from validation.coverage import SCENARIOS, replicate, summarise


@pytest.mark.parametrize("name", SCENARIOS)
def test_estimates_lie_near_the_truth(name):
    rows = replicate(name, 4)
    rows = rows[rows["method"] != SCENARIOS[name].biased]
    z = (rows["error"] / rows["sd"]).groupby([rows["answer"], rows["method"]]).mean() * np.sqrt(4)
    assert rows["converged"].all()
    assert np.all(np.abs(z) < 4)


def test_short_coverage_fails_unless_the_method_is_known_to_be_biased():
    rows = pd.DataFrame({"answer": "a", "method": np.repeat(["MCMC", "ML", "GEE"], 500), "error": 0.0})
    covered = np.concatenate([np.arange(500) < hits for hits in (470, 440, 440)])
    rows = rows.assign(covered=1.0 * covered, sd=1.0, converged=True)
    assert summarise("dropout-on-scores", rows)["fails"].tolist() == [False, True, False]
    assert summarise("deaths", rows)["fails"].tolist() == [False, True, True]


def test_the_command_prints_both_tables(capsys):
    assert main(["--cases", "linear", "beta-values", "--data-sets", "5", "--jobs", "1"]) == 0
    printed = capsys.readouterr().out
    assert "least uniform" in printed
    assert "unvalued states" in printed
