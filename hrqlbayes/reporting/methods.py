"""The methods of a fit in words. Every sentence is read from the fit, not from what is usual."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hrqlbayes.display import count
from hrqlbayes.engines.compiled.prior import Density
from hrqlbayes.families.beta import OrderedBeta
from hrqlbayes.models.design import Design
from hrqlbayes.models.priors import PriorBlock, prior_blocks
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.reporting.document import Paragraph

_BLOCKS = {
    "average": "the mean of the linear predictor",
    "fall": "the sum of all steps down",
    "correlation_unit": "(1 + correlation)/2",
    "log_theta": "log θ",
    "theta": "θ",
    "phi": "φ",
    "sigma": "σ",
    "log_phi": "log φ",
    "average_sigma": "the geometric mean of σ",
    "log_average_phi": "the mean of log φ",
}
_POWERS = {1.0: "{}", 2.0: "the square of {}", 0.5: "the square root of {}", -2.0: "the inverse square of {}"}


def in_words(names: Any) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _likelihood(design: Design) -> Iterator[str]:
    spec, (low, high) = design.spec, design.study.bounds
    answers = "Values" if isinstance(design, ValuationDesign) else "Scores"
    mapped = f", mapped from their scale of {low:g} to {high:g} onto 0 to 1," * ((low, high) != (0, 1))
    if spec.family == "linear":
        yield f"{answers} were modelled as normal, with an identity link and residual SD σ."
    elif spec.family == "gee":
        yield (
            f"{answers}{mapped} were given a marginal model with a logit link and variance proportional to "
            "μ(1 − μ), so the coefficients are population-averaged."
        )
    elif isinstance(design.family, OrderedBeta):
        ends = in_words([name.removeprefix("cut_") for name in design.family.cut_names])
        yield (
            f"{answers}{mapped} were modelled by the ordered beta, with a logit link and precision φ: one "
            "linear predictor gives the beta mean between the bounds and, through a cutpoint, the chance of "
            f"lying on the {ends} bound."
        )
    else:
        yield f"{answers}{mapped} were modelled as beta, with a logit link for the mean and precision φ."
    if design.boundary_note:
        yield f"Bounds: {design.boundary_note}"


def _states(design: ValuationDesign) -> Iterator[str]:
    spec, instrument = design.spec, design.instrument
    start = f"an intercept fixed at {design.offset:g}" if spec.anchored else "an intercept"
    terms = [start, f"a term for each {instrument.name} level beyond the first", *spec.state_terms]
    yield f"The linear predictor had {in_words(terms)}."
    if spec.merge_levels:
        yield f"Some levels were merged, which left the terms {in_words(design.states.coding.names)}."
    if spec.monotone:
        yield "Each level was held to be no better than the one before, and state terms only to subtract."
    if spec.state_effect:
        yield "Each state departed from the additive model by an independent normal effect."
    if spec.state_effect == "smooth":
        shared = in_words([component.name for component in design.states.components])
        yield f"Similar states also shared departures, through Gaussian processes ({shared})."
        yield "The level steps were shrunk toward each other."
    if design.choices is not None:
        yield (
            f"The {count(len(design.choices), 'paired choice')} shared the decrements, through "
            "P(A) = logistic(θ (v(A) − v(B)))."
        )


def _structure(design: Design) -> Iterator[str]:
    spec, kind, formula = design.spec, design.study.person_kind, design.covariates.formula
    if isinstance(design, ValuationDesign):
        yield from _states(design)
        if formula:
            yield f"The covariates{', centred at their means,' * bool(design.centre.any())} were {formula}."
    else:
        yield f"The linear predictor had an intercept{f' and {formula}' if formula else ' alone'}."
    if design.effects == 2:
        yield f"Each {kind} had a correlated normal random intercept and slope on time since the first visit."
    elif design.effects:
        yield f"Each {kind} had a normal random intercept."
    elif spec.family != "gee":
        yield f"There were no {kind} effects."
    if "cluster" in design.groups:
        yield f"Each of the {design.groups['cluster']:,} clusters had a normal random intercept."
    if spec.dispersion:
        yield f"The logarithm of {_BLOCKS[design.family.dispersion_name]} was linear in {spec.dispersion}."
    yield from design.notes


def _distribution(density: Density) -> str:
    numbers = ", ".join(f"{name}={value:.4g}" for name, value in density.parameters.items())
    return density.distribution + f"({numbers})" * bool(numbers)


def _prior(block: PriorBlock, design: Design) -> str:
    if block.name == "borrowed":
        assert isinstance(design.spec.priors, Mapping)
        lent = design.spec.priors["borrowed"]
        text = (
            f"for the intercept and state terms, a normal borrowed from a fit to {lent['source']}, with its "
            f"covariance divided by {lent['discount']:g} and a between-country SD of {lent['between_sd']:g}"
        )
    elif block.name in ("effects", "decrements", "dispersion_effects"):
        raw = block.density.parameters["sigma"] == 1000 and bool(np.isin(block.rows, (0, 1)).all())
        which = count(len(block.rows), "coefficient") + " of the dispersion" * (
            block.name == "dispersion_effects"
        )
        basis = "" if raw else ", on standardised and orthogonalised columns"
        basis += ", each multiplied by √θ" * bool(block.density.tilt)
        text = f"independent {_distribution(block.density)} for {which}{basis}"
    else:
        own = block.name in design.terms
        quantity = _POWERS[block.density.power].format(
            block.name if own else _BLOCKS.get(block.name, block.name)
        )
        text = f"{_distribution(block.density)} for {quantity}"
        if block.concentration is not None:
            text += f", with Dirichlet({block.concentration:g}) shares"
    return text + " (multiplying the other priors)" * block.extra


def _estimation(fit: Any) -> Iterator[str]:
    design = fit.design
    if fit.method == "MCMC":
        priors = [_prior(block, design) for block in reversed(prior_blocks(design))]
        yield f"The priors were: {'; '.join(priors)}."
        last = fit.attempts[-1]
        thinned = f", keeping one draw in {last.thin}" * (last.thin > 1)
        yield (
            f"The posterior was sampled by the No-U-Turn sampler (nutpie), in {count(fit.chains, 'chain')} "
            f"of {fit.draws:,} draws after {last.tune:,} warm-up steps{thinned}, with target "
            f"acceptance {last.target_accept:g} and seed {fit.seed}."
        )
        yield "Estimates are posterior means, with 95% equal-tailed credible intervals."
        return
    if fit.method == "GEE":
        yield "Estimation was by generalised estimating equations."
        yield from fit._details()
    else:
        exact = design.spec.family == "linear" and not design.family.side(design.y).any()
        rule = f"by adaptive Gauss-Hermite quadrature with {fit.nodes} nodes each"
        rule = "exactly" if exact else rule if fit.nodes > 1 else "by the Laplace approximation"
        integrated = f", with the random effects integrated out {rule}" * bool(design.effects)
        yield f"Estimation was by maximum likelihood{integrated}."
    yield "Intervals are 95% Wald confidence intervals, by the delta method for derived quantities."


def methods(fit: Any) -> list[str]:
    """The sentences that describe one fit."""
    return [*_likelihood(fit.design), *_structure(fit.design), *_estimation(fit)]


def paragraphs(fits: Mapping[str, Any]) -> Iterator[Paragraph]:
    """A paragraph for each fit. What holds for all of several is said once, first."""
    sentences = {name: methods(fit) for name, fit in fits.items()}
    first, *others = sentences.values()
    shared = [text for text in first if others and all(text in own for own in others)]
    if shared:
        yield Paragraph(" ".join(shared), "All models")
    for name, own in sentences.items():
        if rest := [text for text in own if text not in shared]:
            yield Paragraph(" ".join(rest), name)
