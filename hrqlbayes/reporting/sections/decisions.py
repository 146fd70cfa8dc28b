"""The sections that take a trial to a decision: QALYs, assumptions about drop-out, and cost-effectiveness."""

from collections.abc import Iterator

from hrqlbayes.reporting.document import Figure, Finding, Item, Paragraph, ReportTable, merged_notes, stacked
from hrqlbayes.reporting.formats import listed, with_interval
from hrqlbayes.reporting.options import gives_qalys
from hrqlbayes.reporting.sections.means import Cells


def qalys(cells: Cells) -> Iterator[Item]:
    scope, group = cells.scope, cells.group
    if not (cells.time and gives_qalys(scope.study)):
        return
    options = scope.options.given("horizon", "discount", "adjust_baseline", "robust", "after_dropout")
    results = yield from scope.answers("QALYs", lambda fit: fit.qalys(group or [], **options))
    if not results:
        return
    yield Paragraph(
        "Quality-adjusted life years (QALYs) per person are the area under the curve that joins the "
        "population means by straight lines. With deaths, its height is the chance of being alive times the "
        "mean among the living."
    )
    frame = stacked({name: own.table for name, own in results.items()}).rename_axis(
        ["model", group or "group"]
    )
    notes = merged_notes({name: own.table.attrs["notes"] for name, own in results.items()})
    yield ReportTable("qalys", "QALYs per person, with 95% intervals.", frame, notes, across=True)
    if scope.main not in results:
        return
    main = results[scope.main]
    yield Figure("qalys", f"The curves whose areas are the QALYs{scope.by_main}.", main.plot)
    # The groups come first, then a difference for each but the first.
    groups = (len(main.table) + 1) // 2
    if groups == 1:
        yield Finding(f"{main.title}, were {with_interval(main.table.iloc[0])} per person.")
        return
    rows = main.table.iloc[groups:] if cells.randomised else main.table.iloc[:groups]
    text = listed(rows)
    yield Finding(f"{main.title}, {'differed by' if cells.randomised else 'were'} {text}.")
