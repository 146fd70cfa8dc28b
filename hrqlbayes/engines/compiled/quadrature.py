"""Person effects integrated out by adaptive Gauss-Hermite quadrature.

A person's effects are L u, with u standard normal and L a lower-triangular root of their covariance, so
that a variance of zero is an ordinary point. Each person's nodes lie about the mode of u, spread by the
curvature there. Arrays have the axes (effects, draws or nodes, visits, people), or some of them.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.engines.compiled.arrays import ModelArrays

NODE_COUNTS = {1: (5, 7, 11, 15, 21, 31, 45, 65, 101, 151, 225), 2: (5, 7, 9, 12, 16, 21, 31, 45)}
"""The nodes an effect that are tried in turn, by the number of effects."""

_CHUNK = 65_536
_PERSON_TOLERANCE = 1e-4
# A beta likelihood is not concave in its tails, so the curvature needs a floor. The prior's is 1.
_LEAST_CURVATURE = 0.05


class Given(NamedTuple):
    """A block's parameters under each of some draws."""

    eta: Floats
    log_dispersion: Floats
    """Like `eta`, or of shape (draws, 1, 1)."""
    cuts: Floats
    loadings: Floats
    """What multiplies u, shape (effects, draws, visits, people); zero in the padding."""

    def at(self, u: Floats) -> Floats:
        """The predictor for u of shape (effects, ..., draws, people)."""
        eta = self.eta
        for loading, effect in zip(self.loadings, u, strict=True):
            eta = loading * effect[..., None, :] + eta
        return eta


class Centre(NamedTuple):
    """The mode of u, and the upper-triangular root of the inverse curvature there."""

    mode: Floats
    root: Floats

    def place(self, z: Floats) -> Floats:
        """Standard nodes (effects, nodes) moved to (effects, nodes, draws, people)."""
        return self.mode[:, None] + np.einsum("abdp,bk->akdp", self.root, z)

    def log_volume(self) -> Floats:
        return np.log(np.einsum("aadp->adp", self.root)).sum(axis=0)


class PeopleBlock:
    """Some people's rows as a rectangle (visits, people), padded by repeating a person's last row."""

    def __init__(self, problem: ModelArrays, people: Ints, first: Ints, counts: Ints) -> None:
        visits = np.arange(counts.max())[:, None]
        self.family, self.people = problem.family, people
        self.rows = first + np.minimum(visits, counts - 1)
        self.mask = 1.0 * (visits < counts)
        self.y = problem.y[self.rows.ravel()]
        time = self.mask if problem.time is None else problem.time[self.rows] * self.mask
        self.loadings = np.array([self.mask, time])[: problem.effects]
        self.gaussian = self.family.link == "identity" and not self.family.side(self.y).any()

    def given(
        self, eta: Floats, log_dispersion: Floats, cuts: Floats, root: Floats, scaled: Floats | None = None
    ) -> Given:
        """`scaled`, shaped like `eta`, is what the effect multiplies if it is a scale."""
        if scaled is not None:
            return Given(eta, log_dispersion, cuts, (root * scaled * self.mask)[None])
        return Given(eta, log_dispersion, cuts, np.einsum("dab,avp->bdvp", root, self.loadings))

    def evaluate(self, eta: Floats, log_dispersion: Floats, cuts: Floats) -> list[Floats]:
        """The log-density, then its derivatives by predictor, log dispersion and cutpoints, like `eta`."""
        lead, repeats = eta.shape[:-2], eta.size // len(self.y)
        log_dispersion = np.broadcast_to(log_dispersion, lead + log_dispersion.shape[-2:])
        cuts = np.broadcast_to(cuts, lead + cuts.shape[-1:])
        flat = (array.reshape(repeats, array.size // repeats) for array in (eta, log_dispersion, cuts))
        rows = self.family.evaluate(self.y, *flat)
        results = rows.log_density, rows.d_eta, rows.d_dispersion, *rows.d_cuts[: rows.n_cuts]
        return [result.reshape(eta.shape) for result in results]

    def total(self, values: Floats) -> Floats:
        """The sum over each person's rows."""
        return np.einsum("...vp,vp->...p", values, self.mask)

    def unit(self, given: Given) -> Floats | float:
        """The change in the predictor over which a row's curvature changes."""
        return np.exp(given.log_dispersion) if self.family.link == "identity" else 1.0

    def centre(self, given: Given, start: Floats, tolerance: float) -> Centre:
        """Damped Newton steps from `start`, until the last is within `tolerance` conditional SDs."""
        h = self.unit(given) * (1.0 if self.gaussian else 1e-6)
        u, step = start, np.zeros_like(start)
        best, root = np.full(start.shape[1:], -np.inf), np.zeros((len(start), *start.shape))
        for _ in range(60):
            trial = u + step
            eta = given.at(trial)
            density, slope, *_rest = self.evaluate(np.array([eta, eta + h]), given.log_dispersion, given.cuts)
            new_root = inverse_root(given.loadings, (slope[1] - slope[0]) / h)
            gradient = np.einsum("advp,dvp->adp", given.loadings, slope[0]) - trial
            standard = np.einsum("abdp,adp->bdp", new_root, gradient)
            newton = np.einsum("abdp,bdp->adp", new_root, standard)
            if self.gaussian or not np.any(np.abs(standard) > tolerance):
                return Centre(trial + newton, new_root)
            if self.family.link == "logit":
                reach = np.abs(np.einsum("advp,adp->dvp", given.loadings, newton)).max(axis=1)
                newton /= np.maximum(reach / 2, 1)
            value = self.total(density[0]) - 0.5 * (trial**2).sum(axis=0)
            better = value >= best - 1e-7
            u, step = np.where(better, trial, u), np.where(better, newton, step / 2)
            best, root = np.where(better, value, best), np.where(better, new_root, root)
        return Centre(u, root)

    def integral(self, given: Given, centre: Centre, nodes: int) -> Floats:
        """Each person's log-likelihood, shape (draws, people)."""
        z, log_weights = rule(nodes, len(centre.mode))
        size, terms = max(_CHUNK // given.eta.size, 1), []
        for k in range(0, len(log_weights), size):
            u = centre.place(z[:, k : k + size])
            density = self.evaluate(given.at(u), given.log_dispersion, given.cuts)[0]
            terms.append(self.total(density) - 0.5 * (u * u).sum(axis=0))
        return log_sum(np.concatenate(terms) + log_weights[:, None, None]) + centre.log_volume()


def gaussian_people(problem: ModelArrays) -> Bools:
    """Those whose scores are all normal and uncensored, so that any rule is exact."""
    censored = np.bincount(problem.person, np.abs(problem.family.side(problem.y)))
    return (censored == 0) & (problem.family.link == "identity")


def blocks(problem: ModelArrays, size: int, people: Ints | None = None) -> Iterator[PeopleBlock]:
    """People with similar numbers of rows, about `size` rows at a time."""
    counts = np.bincount(problem.person)
    first = np.cumsum(counts) - counts
    people = np.arange(len(counts)) if people is None else people
    people = people[np.argsort(-counts[people], kind="stable")]
    while len(people):
        own = counts[people[: max(size // counts[people[0]], 1)]]
        n = np.count_nonzero(np.cumsum(own[0] - 1.25 * own) < 300)
        yield PeopleBlock(problem, people[:n], first[people[:n]], own[:n])
        people = people[n:]


@functools.cache
def rule(nodes: int, effects: int) -> tuple[Floats, Floats]:
    """The product rule's points (effects, points), and log weights that undo the normal density."""
    z, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.indices((nodes,) * effects).reshape(effects, nodes**effects)
    return z[index], (np.log(weights / weights.sum()) + z * z / 2)[index].sum(axis=0)


def log_sum(terms: Floats) -> Floats:
    """The logarithm of the sum of exponentials along the first axis."""
    if len(terms) == 1:
        return terms[0]
    top = terms.max(axis=0)
    return top + np.log(np.exp(np.maximum(terms - top, -100)).sum(axis=0))


def inverse_root(loadings: Floats, second: Floats) -> Floats:
    """`Centre.root`, given the rows' second derivatives by the predictor."""
    bend = np.einsum("advp,bdvp->abdp", loadings * second, loadings)
    root = np.zeros_like(bend)
    root[0, 0] = 1 / np.sqrt(np.maximum(1 - bend[0, 0], _LEAST_CURVATURE))
    if len(bend) == 2:
        shared = bend[0, 1] * root[0, 0]
        root[1, 1] = 1 / np.sqrt(np.maximum(1 - bend[1, 1] - shared**2, _LEAST_CURVATURE))
        root[0, 1] = shared * root[0, 0] * root[1, 1]
    return root


def covariance_root(person_parameters: Floats) -> Floats:
    """L of shape (draws, effects, effects), from the SD, or from two SDs and their correlation."""
    if person_parameters.shape[1] == 1:
        return person_parameters[:, :, None]
    sd, sd_slope, correlation = person_parameters.T
    entries = sd, np.zeros_like(sd), sd_slope * correlation, sd_slope * np.sqrt(1 - correlation**2)
    return np.column_stack(entries).reshape(-1, 2, 2)


def person_log_likelihood(
    problem: ModelArrays,
    eta: Floats,
    log_dispersion: Floats,
    cuts: Floats,
    person_parameters: Floats,
    nodes: int | None = None,
    loadings: Floats | None = None,
    nearby: bool = False,
) -> Floats:
    """The log-likelihood of each person's scores, with their effects integrated out.

    Parameters
    ----------
    problem
        The scores. Its design, its choices and its weights play no part.
    eta : (draws, rows)
        The linear predictor without person effects.
    log_dispersion : (draws, 1) or (draws, rows)
    cuts : (draws, cutpoints)
    person_parameters : (draws, 0, 1 or 3)
        The SD of the person effects; with a slope, then its SD and the correlation.
    nodes
        Nodes an effect. By default each person gets enough for an error of a few times 1e-4 at most.
    loadings : (draws, rows)
        What the effect multiplies in each row, if it is a scale.
    nearby
        The draws lie close to the first, and only their differences count. One small rule then serves all.

    Returns
    -------
    (draws, people)
    """
    if not problem.effects:
        density = problem.family.evaluate(problem.y, eta, log_dispersion, cuts).log_density
        return np.add.reduceat(density, np.flatnonzero(np.diff(problem.person, prepend=-1)), axis=1)
    draws = _Draws(eta, log_dispersion, cuts, covariance_root(person_parameters), loadings)
    result = np.empty((len(eta), problem.n_people))
    closed = gaussian_people(problem) & (problem.effects == 1)
    if closed.any():
        result[:] = _normal_people(problem, draws)
    if closed.all():
        return result
    if nearby and problem.effects == 1 and problem.family.link == "logit":
        return _about_the_first(problem, draws)
    counts = np.full(problem.n_people, nodes) if nodes else _nodes_needed(problem, draws.telling())
    counts[closed] = 0
    # With enough nodes the integral hardly depends on where they are centred.
    tolerance = 1e-6 if nodes else 0.5
    for count in np.unique(counts[~closed]).tolist():
        for block in blocks(problem, 1024, np.flatnonzero(counts == count)):
            start: Floats = np.zeros((problem.effects, 1, len(block.people)))
            start = block.centre(draws.given(block, slice(1)), start, tolerance).mode
            size = max(_CHUNK // 2 // len(block.y), 1)
            for first in range(0, len(eta), size):
                some = slice(first, first + size)
                given = draws.given(block, some)
                centre = block.centre(given, start.repeat(len(given.eta), axis=1), tolerance)
                result[some, block.people] = block.integral(given, centre, count)
                start = centre.mode.mean(axis=1, keepdims=True)
    return result


class _Draws(NamedTuple):
    eta: Floats
    log_dispersion: Floats
    cuts: Floats
    root: Floats
    scaled: Floats | None

    def given(self, block: PeopleBlock, some: slice) -> Given:
        spread = self.log_dispersion[some]
        spread = spread[:, :, None] if spread.shape[1] == 1 else spread.take(block.rows, axis=1)
        eta = self.eta[some].take(block.rows, axis=1)
        scaled = None if self.scaled is None else self.scaled[some].take(block.rows, axis=1)
        return block.given(eta, spread, self.cuts[some], self.root[some], scaled)

    def telling(self) -> "_Draws":
        """The draws at the extremes, where the integrals are hardest."""
        sds = np.linalg.norm(self.root, axis=2).T
        signs = np.array([*sds, self.log_dispersion.mean(axis=1), self.eta.mean(axis=1)])
        chosen = np.unique([signs.argmin(axis=1), signs.argmax(axis=1)])
        scaled = None if self.scaled is None else self.scaled[chosen]
        return _Draws(
            self.eta[chosen], self.log_dispersion[chosen], self.cuts[chosen], self.root[chosen], scaled
        )


def _about_the_first(problem: ModelArrays, draws: _Draws) -> Floats:
    """Nodes that are placed for the first draw. The more rows a person has, the fewer nodes they need."""
    result, size = np.empty((len(draws.eta), problem.n_people)), max(_CHUNK // 4096, 1)
    for block in blocks(problem, 4096):
        centre = block.centre(draws.given(block, slice(1)), np.zeros((1, 1, len(block.people))), 1e-2)
        nodes = 3 if block.mask.sum(axis=0).min() >= 6 else 7
        for first in range(0, len(result), size):
            some = slice(first, first + size)
            result[some, block.people] = block.integral(draws.given(block, some), centre, nodes)
    return result


def _normal_people(problem: ModelArrays, draws: _Draws) -> Floats:
    """The closed form for uncensored normal scores with one effect, shape (draws, people)."""
    starts = np.flatnonzero(np.diff(problem.person, prepend=-1))

    def total(values: Floats) -> Floats:
        if values.shape[1] == 1:
            return values * np.bincount(problem.person)
        return np.add.reduceat(values, starts, axis=1)

    unit = np.exp(-draws.log_dispersion)
    residuals = (problem.y - draws.eta) * unit
    loadings = unit * draws.root[:, 0]
    if draws.scaled is not None:
        loadings = loadings * draws.scaled
    information = total(loadings**2)
    squares = total(residuals**2) - total(loadings * residuals) ** 2 / (1 + information)
    return -0.5 * (squares + np.log1p(information)) - total(draws.log_dispersion + 0.5 * np.log(2 * np.pi))


def _nodes_needed(problem: ModelArrays, draws: _Draws) -> Ints:
    """For each person, the first count of nodes that the next two confirm. One serves normal scores."""
    counts, ladder = np.ones(problem.n_people, dtype=np.int64), NODE_COUNTS[problem.effects]
    for block in blocks(problem, 1024, np.flatnonzero(~gaussian_people(problem))):
        given = draws.given(block, slice(None))
        centre = block.centre(given, np.zeros((problem.effects, len(given.eta), len(block.people))), 1e-2)
        needed = np.full(len(block.people), ladder[-1])
        values = [block.integral(given, centre, count) for count in ladder[:2]]
        for count, larger in zip(ladder, ladder[2:], strict=False):
            values = [*values[-2:], block.integral(given, centre, larger)]
            settled = np.ptp(values, axis=0).max(axis=0) < _PERSON_TOLERANCE
            needed[settled] = np.minimum(needed[settled], count)
            if needed.max() < ladder[-1]:
                break
        counts[block.people] = needed
    return counts
