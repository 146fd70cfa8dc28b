"""Models as users would write them, and a small simulated trial."""

import numpy as np
import pandas as pd
import pymc as pm

import hrqlbayes as hb


def trial(people=60, seed=1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"subject": np.repeat(np.arange(people), 3), "time": np.tile([0, 6, 12], people)})
    table["arm"] = np.where(table["subject"] % 2, "treatment", "control")
    table["age"] = rng.integers(40, 80, people).repeat(3)
    table["site"] = rng.choice(["north", "south", "west"], people).repeat(3)
    effect = rng.normal(0, 0.08, people).repeat(3)
    table["score"] = 0.5 + 0.005 * table["time"] * (table["subject"] % 2) + effect
    table["score"] += rng.normal(0, 0.06, len(table))
    return hb.read_scores(
        table, bounds=(0, 1), arm="arm", reference={"arm": "control"}, utility=True, time_unit="months"
    )


def normal(rows):
    beta = pm.Normal("beta", 0, 1, dims="term")
    effect = pm.Normal("effect", 0, pm.HalfNormal("sd", 0.5), dims="person")
    mean = pm.Deterministic("mean", rows.X @ beta + effect[rows.person], dims="row")
    pm.Normal("y", mean, pm.HalfNormal("sigma", 0.5), observed=rows.y, dims="row")


def curved(rows):
    """A link, correlated effects, a factor, a number and time: all that a mean can depend on."""
    beta = pm.Normal("beta", 0, 1, dims="term")
    rows.model.add_coord("kind", ["level", "slope"])
    sd = pm.HalfNormal("sd", 1)
    u = pm.MvNormal("u", np.zeros(2), cov=sd**2 * np.array([[1, 0.3], [0.3, 0.5]]), dims=("person", "kind"))
    site = rows["site"]
    eta = rows.X @ beta + pm.Normal("by_site", dims="site")[site] + pm.Normal("by_age") * rows["age"] / 60
    eta += u[rows.person, 0] + u[rows.person, 1] * rows.time / 12
    pm.Normal("y", pm.Deterministic("mean", pm.math.invlogit(eta)), 0.1, observed=rows.y)


def limited_mixture(rows):
    """The adjusted limited dependent variable mixture of Hernández Alava, Wailoo and Ara (2012)."""
    low, high = -0.594, 0.883 + 1e-9  # A score of 0.883 itself is not censored.
    rows.model.add_coord("component", ["wide", "narrow"])
    mu = rows.X @ pm.Normal("b", 0, 1, dims=("term", "component"))
    ordered = pm.distributions.transforms.ordered
    log_precision = pm.Normal("minus_log_sigma", 2, 2, dims="component", transform=ordered, initval=[1, 2])
    sigma = pm.math.exp(-log_precision)
    wide = pm.math.invlogit(rows.X @ pm.Normal("delta", 0, 10, dims="term"))
    shares = pm.math.stack([wide, 1 - wide], axis=1)

    a, b = (low - mu) / sigma, (high - mu) / sigma
    below, above = pm.math.invprobit(a), pm.math.invprobit(-b)
    between = mu * (1 - below - above) + sigma * (
        pm.math.exp(-(a**2) / 2) - pm.math.exp(-(b**2) / 2)
    ) / np.sqrt(2 * np.pi)
    pm.Deterministic("mean", (shares * (low * below + between + above)).sum(axis=1), dims="row")

    def logp(y, shares, mu, sigma):
        latent = pm.Censored.dist(pm.Normal.dist(mu, sigma), low, high)
        return pm.math.logsumexp(
            pm.math.log(shares) + pm.logp(latent, pm.math.minimum(y, high)[:, None]), axis=1, keepdims=False
        )

    def random(shares, mu, sigma, rng=None, size=None):
        y = np.where(rng.random(len(mu)) < shares[:, 0], *rng.normal(mu, sigma).T)
        return np.where(y > high, 1.0, np.maximum(y, low))

    pm.CustomDist(
        "y",
        shares,
        mu,
        sigma,
        logp=logp,
        random=random,
        signature="(k),(k),(k)->()",
        observed=rows.y,
        dims="row",
    )
