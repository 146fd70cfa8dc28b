import numpy as np
import pandas as pd
import pytest

from hrqlbayes.data.choices import Choices
from hrqlbayes.data.examples import EXAMPLES, example_path, load_example
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.simulate.examples import tables
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.errors import DataError


@pytest.mark.parametrize(
    ("name", "kind", "people"),
    [
        ("sf6d", Valuations, 124),
        ("eq5d", Valuations, 300),
        ("dce", Choices, 400),
        ("dce_duration", Choices, 500),
        ("cohort", Scores, 1225),
        ("stroke", Scores, 212),
        ("trial", Scores, 300),
    ],
)
def test_studies_say_that_they_are_simulated(name, kind, people):
    study = load_example(name)
    assert isinstance(study, kind) and study.n_people == people
    assert "simulated" in study.source and "simulated" in repr(study)


def test_the_default_has_the_published_state_means():
    published = load_example("lebanon_states").set_index("state")["observed"]
    means = load_example().describe().table["mean"]
    np.testing.assert_allclose(means[published.index], published, atol=5e-4)


def test_the_designs():
    assert load_example("cohort").frame.groupby("year").size().tolist() == [1225, 812]
    assert load_example("stroke").frame.groupby("day").size().tolist() == [212, 183, 171]
    trial, eq5d = load_example("trial"), load_example("eq5d")
    assert trial.visits == (0, 3, 6, 12) and trial.utility
    assert set(trial.dropped["reason"]) == {"dead", "missing score"}
    assert len(eq5d.choices) == 2100 and (eq5d.frame["value"] == -1).any()
    assert (eq5d.frame.groupby("respondent")[["interviewer", "weight"]].nunique() == 1).all().all()


def test_every_file_is_listed_and_credited():
    folder = example_path().parent
    assert {example_path(name) for name in EXAMPLES} == set(folder.glob("*.csv"))
    readme = (folder / "README.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in readme for name in EXAMPLES)


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(DataError, match=r"'sf6d'.*'lebanon_left_out'"):
        load_example("SF36")


@pytest.mark.slow
def test_the_files_follow_from_their_recipes():
    # Slow tier only: NumPy does not promise the same random stream in every release.
    for name, table in tables().items():
        pd.testing.assert_frame_equal(
            pd.read_csv(example_path().with_name(name), dtype=table.dtypes.to_dict()), table
        )
