"""The public calls are documented, their examples run, and docs/api.md is made from them."""

import doctest

import pytest

import hrqlbayes as hb
from tools import api_page, public

ENTRIES = public.everything()


def test_every_exported_name_and_every_answer_is_found():
    titles = {public.title(entry) for entry in ENTRIES}
    assert set(hb.__all__) - titles == {"__version__"}
    assert {"ScoreAnswers.qalys", "Qalys.draws", "Study.exclude", "Fit.cross_validate"} <= titles


def test_every_public_call_has_a_typed_docstring_with_an_example():
    assert {public.title(entry): gaps for entry in ENTRIES if (gaps := public.gaps(entry))} == {}


def test_a_poor_docstring_is_noticed():
    def poor(x, y):
        """Something.

        Parameters
        ----------
        x
            No type.
        z : int
            No such argument.
        """

    assert len(public.gaps(public.Entry("poor", poor))) == 5


def test_the_page_is_current():
    current = api_page.PAGE.read_text(encoding="utf-8") == api_page.page()
    assert current, "Run `python -m tools.api_page`."


@pytest.mark.shipped
@pytest.mark.parametrize("entry", [e for e in ENTRIES if "Examples" in e.sections], ids=public.title)
def test_the_example_runs(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(entry.sections["Examples"], {}, entry.name, None, None)
    output = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(example, out=output.append).failed == 0, "".join(output)
