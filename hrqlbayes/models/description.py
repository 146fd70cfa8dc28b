"""A design in words."""

from hrqlbayes.display import count, in_words
from hrqlbayes.models.design import Design


def title(design: Design) -> str:
    """For instance "Beta regression with respondent effects"."""
    spec, kind = design.spec, design.study.person_kind
    if spec.family == "gee":
        return "Beta GEE"
    adjectives = {
        "weighted": design.survey_weights is not None,
        "monotone": spec.monotone,
        "anchored": spec.anchored,
        "hybrid": spec.hybrid,
        "censored": spec.censored_below is not None,
    }
    name = " ".join([*(word for word, used in adjectives.items() if used), design.family.name, "regression"])
    parts = ["shared levels"] if spec.shared_levels else []
    if design.effects == 2:
        parts.append(f"{kind} intercepts and slopes")
    elif design.effects:
        parts.append(f"{kind} scales" if design.scaled else f"{kind} effects")
    parts += [f"{group} effects" for group in design.intercepts]
    if spec.state_effect:
        parts.append(f"{spec.state_effect} state effects")
    return name.capitalize() + (f" with {in_words(parts)}" if parts else "")


def sentences(design: Design) -> list[str]:
    """The data that are fitted, the formulas, and what became of incomplete rows and of scores on a bound."""
    study, spec, choices = design.study, design.spec, design.additive.choices
    amount = count(len(design.y), "value" if study.person_kind == "respondent" else "score")
    lines = [f"{amount} from {count(len(design.people), study.person_kind)} ({study.source})."]
    if choices is not None:
        lines[0] += f" {count(len(choices.chose_a), 'paired choice')}."
    if design.covariates.formula:
        centred = " (centred)" if design.centre.any() else ""
        lines.append(f"Covariates: {design.covariates.formula}{centred}")
    if spec.dispersion:
        lines.append(f"log {design.family.dispersion_name} depends on: {spec.dispersion}")
    return [*lines, *filter(None, [design.boundary_note]), *design.notes]
