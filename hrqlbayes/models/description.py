"""A design in words."""

from hrqlbayes.display import count
from hrqlbayes.models.design import Design


def title(design: Design) -> str:
    """For instance "Beta regression with respondent effects"."""
    spec, kind = design.spec, design.study.person_kind
    if spec.family == "gee":
        return "Beta GEE"
    adjectives = {"monotone": spec.monotone, "anchored": spec.anchored, "hybrid": spec.hybrid}
    adjectives["censored"] = spec.censored_below is not None
    name = " ".join([*(word for word, used in adjectives.items() if used), design.family.name, "regression"])
    parts = [f"{kind} {'intercepts and slopes' if design.effects == 2 else 'effects'}"] * bool(design.effects)
    parts += ["cluster effects"] * ("cluster" in design.groups)
    parts += [f"{spec.state_effect} state effects"] * bool(spec.state_effect)
    return name.capitalize() + (f" with {' and '.join(parts)}" if parts else "")


def sentences(design: Design) -> list[str]:
    """The data that are fitted, the formulas, and what became of incomplete rows and of scores on a bound."""
    study, spec, choices = design.study, design.spec, design.additive.choices
    amount = count(len(design.y), "value" if study.person_kind == "respondent" else "score")
    lines = [f"{amount} from {count(len(design.people), study.person_kind)} ({study.source})."]
    if choices is not None:
        lines[0] += f" {count(len(choices.chose_a), 'paired choice')}."
    if design.covariates.formula:
        lines.append(f"Covariates: {design.covariates.formula}" + " (centred)" * bool(design.centre.any()))
    if spec.dispersion:
        lines.append(f"log {design.family.dispersion_name} depends on: {spec.dispersion}")
    return [*lines, *filter(None, [design.boundary_note]), *design.notes]
