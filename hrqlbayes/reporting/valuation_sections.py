"""The sections on the states and the value set of a valuation study."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from hrqlbayes.display import count
from hrqlbayes.errors import NotEstimableError
from hrqlbayes.reporting.document import Figure, Item, Paragraph, ReportTable, by_model, merged_notes
from hrqlbayes.reporting.sections import Fits
from hrqlbayes.results.checks import tables
from hrqlbayes.results.valuations.population import weighted_cells
from hrqlbayes.results.valuations.value_set import ValueSet


def valued_states(fits: Fits, main: str) -> Iterator[Item]:
    states = {name: fit.state_table().table for name, fit in fits.items()}
    caption = "Predicted against observed means of the valued states, with the line of equality."
    yield Figure("states", caption, partial(tables.plot_states, fits))
    caption = "Observed and predicted means of the valued states"
    yield ReportTable("states", f"{caption}.", by_model("", "", states).frame, on_page=False)
    censored = ["Both means are of the censored values."] * (fits[main].spec.censored_below is not None)
    shown = pd.DataFrame(states[main]).drop(columns="sd")
    yield ReportTable(
        "main_states", f"{caption}, by {main}.", shown, censored + fits[main].caveats, exported=False
    )


def value_set(fits: Fits, main: str, sets: Mapping[str, ValueSet], weights: Any) -> Iterator[Item]:
    values, fit = sets[main], fits[main]
    text = (
        f"Full health is {fit.design.full_health:g} by definition. Each of the other "
        f"{count(values.instrument.n_states - 1, 'state')} takes its predicted population mean: any "
        f"respondent effects are integrated out. {weighted_cells(fit.design, weights)[2]}"
    )
    if any(own.spec.censored_below is not None for own in fits.values()):
        text += " A censored model gives the uncensored mean."
    if any(own.column == "tariff" for own in sets.values()):
        text += (
            " With a state effect the tariff is the isotonic projection of the posterior means, so it is in "
            "logical order by construction; its decrements and intervals are those before the projection."
        )
    yield Paragraph(text)

    orders = {name: own.monotonicity() for name, own in sets.items()}
    rows = {
        name: {
            **dict(zip(("lowest", "highest"), own.range, strict=True)),
            "share_below_zero": own.share_below_zero,
            "pairs": orders[name].pairs,
            "violations": orders[name].violations,
            "share_of_pairs": orders[name].share,
        }
        for name, own in sets.items()
    }
    rule = "A pair is two states one step apart. In a violation the worse has the higher value."
    yield ReportTable(
        "value_sets",
        "The range and the logical order of the values.",
        pd.DataFrame.from_dict(rows, orient="index").rename_axis("model"),
        [rule, *merged_notes({name: order.caveats for name, order in orders.items()})],
    )
    yield by_model(
        "decrements",
        "The value lost to each problem alone, with 95% intervals.",
        {name: own.decrements for name, own in sets.items()},
        "The constant is the gap between full health and the model's prediction for it. Decrements add up "
        "only in a linear model of main effects.",
    )
    yield Figure("value_set", f"The decrements and the spread of the values, by {main}.", values.plot)
    steps = pd.concat({name: order.table for name, order in orders.items()}, names=["model"])
    yield ReportTable("monotonicity", "The logical order at each level step.", steps, on_page=False)
    if orders[main].violations:
        note = "The probability is that of the wrong order, given the uncertainty of the fit."
        broken = orders[main].table.query("violations > 0")
        yield ReportTable(
            "violations", f"The steps that {main} puts out of order.", broken, [note], exported=False
        )
    table = values.table
    yield ReportTable(
        "value_set", f"Every state, by {main}.", table, table.attrs.get("notes", ()), on_page=False
    )


def tasks(fits: Fits, main: str) -> Iterator[Item]:
    if fits[main].spec.hybrid:
        caption = f"The agreement of valuations and paired choices, under {main}."
        try:
            agreement = fits[main].task_agreement()
        except NotEstimableError as error:
            yield Paragraph(str(error), "Not estimable")
        else:
            yield Figure("task_agreement", caption, agreement.plot)
