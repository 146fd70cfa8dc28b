"""A choice model in words, for the methods section of a paper."""

from hrqlbayes.engines.choices.target import LKJ_CONCENTRATION
from hrqlbayes.engines.compiled.prior import Density
from hrqlbayes.models.choices.parameters import Layout
from hrqlbayes.models.choices.specification import ChoiceSpecification

_TIME = {
    None: "its duration",
    "discount_rate": "its duration discounted at a constant yearly rate, which was estimated",
    "power": "its duration raised to a power, which was estimated",
}
_BLOCKS = {
    "effects": "each mean coefficient",
    "steps": "each loss from one level to the next",
    "weights": "each dimension's weight",
    "levels": "each shared level",
    "spreads": "each coefficient's SD between respondents",
    "dead": "the coefficient of dead",
    "sd_dead": "its SD between respondents",
    "log_scale": "the log of the utility of a typical duration in full health",
    "discount_rate": "the discount rate",
    "power": "the power of time",
    "left_constant": "the constant of the left-hand option",
}


def methods(layout: Layout, spec: ChoiceSpecification) -> list[str]:
    design = layout.design
    kind = "mixed" if spec.random_effects else "conditional"
    sentences = [f"Choices were analysed by a {kind} logit with a term for each level beyond the best."]
    if spec.merge_levels:
        sentences.append("Some neighbouring levels shared a term.")
    if spec.state_terms:
        sentences.append(f"It also had the terms {', '.join(spec.state_terms)}.")
    if spec.shared_levels:
        sentences.append("A level's mean loss was its dimension's weight times a position that all shared.")
    if spec.monotone:
        sentences.append("On average, no level could be better than the one before it.")
    if design.has_durations:
        sentences.append(
            f"An option's utility was a scale times its state's value times {_TIME[layout.time_name]}."
        )
    if design.has_dead:
        sentences.append("Dead had a coefficient of its own.")
    if spec.left_constant:
        sentences.append("The left-hand option had a constant, which does not enter the values.")
    if spec.random_effects:
        how = "correlated" if design.arrays.correlated else "independent"
        sentences.append(f"The coefficients varied between respondents as {how} normal variables.")
    return sentences


def _in_words(prior: Density) -> str:
    values = prior.parameters
    if prior.distribution == "Normal":
        return f"normal with mean {values['mu']:.3g} and SD {values['sigma']:.3g}"
    if prior.distribution == "HalfNormal":
        return f"half-normal with scale {values['sigma']:.3g}"
    return " ".join([prior.distribution, *(f"{name} {value:g}" for name, value in values.items())])


def priors(layout: Layout) -> str:
    parts = [
        f"{_in_words(block.density)} for {_BLOCKS.get(block.name, block.name)}" for block in layout.blocks
    ]
    if layout.design.arrays.correlated:
        parts.append(f"LKJ with shape {LKJ_CONCENTRATION:g} for the correlations")
    text = f"The priors were {'; '.join(parts)}."
    if any(block.density.theta_power for block in layout.blocks):
        text += " The default priors of the terms and their SDs were in log odds over the mean duration."
    return text
