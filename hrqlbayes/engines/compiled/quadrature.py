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

    def given(self, eta: Floats, log_dispersion: Floats, cuts: Floats, root: Floats) -> Given:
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
            pull = np.einsum("advp,dvp->adp", given.loadings, slope[0]) - trial
            standard = np.einsum("abdp,adp->bdp", new_root, pull)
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
) -> Floats:
    """The log-likelihood of each person's scores, with their effects integrated out.

    Parameters
    ----------
    problem
        The scores. Its design and its choices play no part.
    eta : (draws, rows)
        The linear predictor without person effects.
    log_dispersion : (draws, 1) or (draws, rows)
    cuts : (draws, cutpoints)
    person_parameters : (draws, 0, 1 or 3)
        The SD of the person effects; with a slope, then its SD and the correlation.
    nodes
        Nodes an effect. By default each person gets enough for an error of a few times 1e-4 at most.

    Returns
    -------
    (draws, people)
    """
    if not problem.effects:
        density = problem.family.evaluate(problem.y, eta, log_dispersion, cuts).log_density
        return np.add.reduceat(density, np.flatnonzero(np.diff(problem.person, prepend=-1)), axis=1)
    draws = _Draws(eta, log_dispersion, cuts, covariance_root(person_parameters))
    counts = np.full(problem.n_people, nodes) if nodes else _nodes_needed(problem, draws.telling())
    result = np.empty((len(eta), problem.n_people))
    # With enough nodes the integral hardly depends on where they are centred.
    tolerance = 1e-6 if nodes else 0.5
    for count in np.unique(counts).tolist():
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

    def given(self, block: PeopleBlock, some: slice) -> Given:
        spread = self.log_dispersion[some]
        spread = spread[:, :, None] if spread.shape[1] == 1 else spread.take(block.rows, axis=1)
        return block.given(self.eta[some].take(block.rows, axis=1), spread, self.cuts[some], self.root[some])

    def telling(self) -> "_Draws":
        """The draws at the extremes, where the integrals are hardest."""
        sds = np.linalg.norm(self.root, axis=2).T
        signs = np.array([*sds, self.log_dispersion.mean(axis=1), self.eta.mean(axis=1)])
        chosen = np.unique([signs.argmin(axis=1), signs.argmax(axis=1)])
        return _Draws(*(array[chosen] for array in self))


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


class _Term(NamedTuple):
    """Parameters that move one of the kernel's inputs by `design`, times one of u if `effect` is given."""

    at: slice
    channel: int
    """0 for the predictor, 1 for the log dispersion, then the cutpoints."""
    design: Floats
    effect: int | None = None


class MarginalBlock:
    """A block's marginal log-likelihood as a function of x, whose person entries hold L by columns."""

    def __init__(self, problem: ModelArrays, block: PeopleBlock) -> None:
        layout, ones = problem.layout, block.mask[..., None]
        self.block, self._layout, self._offset = block, layout, problem.offset
        self._design = problem.design(block.rows.ravel()).reshape(*block.rows.shape, problem.width)
        dispersion = problem.dispersion.rows(block.rows)
        self._dispersion = dispersion if len(problem.dispersion.matrix) > 1 else dispersion[:1, :1]
        loadings, person = np.moveaxis(block.loadings, 0, -1), layout.person.start
        columns = slice(person, person + problem.effects), slice(person + 2, person + 3)
        self._terms = [
            _Term(layout.coefficients, 0, self._design * ones),
            _Term(layout.dispersion, 1, dispersion * ones),
            *(_Term(slice(k, k + 1), 2 + c, ones) for c, k in enumerate(range(problem.size)[layout.cuts])),
            *(_Term(columns[b], 0, loadings[..., b:], b) for b in range(problem.effects)),
        ]
        shape = (problem.effects, 1, len(block.people))
        self.centre = Centre(np.zeros(shape), np.zeros((problem.effects, *shape)))
        """That of the latest parameters, and the start for the next."""

    def given(self, x: Floats) -> Given:
        layout = self._layout
        eta = self._design @ x[layout.coefficients] + self._offset
        arrays = eta, self._dispersion @ x[layout.dispersion], x[layout.cuts], unpack_root(x[layout.person])
        return self.block.given(*(array[None] for array in arrays))

    def derivatives(self, x: Floats, nodes: int, hessian: bool) -> tuple[float, Floats, Floats]:
        """The value, its gradient and, if wanted, the Hessian by Louis's identity.

        The gradient is that of the rule, however few its nodes. The Hessian needs enough of them.
        """
        block, given, effects = self.block, self.given(x), len(self.centre.mode)
        moving = effects > 0 and not (block.gaussian and nodes > 1)
        if effects:
            self.centre = block.centre(given, self.centre.mode, 1e-2 if hessian else 1e-6)
        if moving:
            h = 5e-4 * block.unit(given)
            eta = given.at(self.centre.mode)
            near = block.evaluate(np.array([eta - h, eta, eta + h]), given.log_dispersion, given.cuts)[1:]
            root = inverse_root(given.loadings, (near[0][2] - near[0][0]) / (2 * h))
            self.centre = Centre(self.centre.mode, root)

        z, log_weights = rule(nodes, effects)
        placed = self.centre.place(z)
        u, eta = placed[:, :, 0], given.at(placed).reshape(-1, *block.rows.shape)
        density, *slopes = block.evaluate(eta, given.log_dispersion, given.cuts)
        terms = block.total(density) - 0.5 * (u * u).sum(axis=0) + log_weights[:, None]
        each = log_sum(terms)
        weights = np.exp(np.maximum(terms - each, -100))

        scores = np.zeros((len(block.people), len(weights), len(x)))
        for term in self._terms:
            score = slopes[term.channel].transpose(2, 0, 1) @ term.design.transpose(1, 0, 2)
            scores[..., term.at] = score if term.effect is None else score * u[term.effect].T[..., None]
        means = weights.T[:, None] @ scores
        gradient, second = means.sum(axis=(0, 1)), np.zeros((len(x), len(x)))
        if moving:
            pull = np.einsum("avp,kvp->akp", given.loadings[:, 0], slopes[0]) - u
            gradient += self._through_nodes(given, z, pull * weights, near, h, len(x))
        if hessian:
            scores[:] -= means
            scores *= np.sqrt(weights.T)[..., None]
            flat = scores.reshape(-1, len(x))
            second = flat.T @ flat + self._mean_hessian(given, eta, slopes, u, weights, len(x))
        return float(each.sum() + self.centre.log_volume().sum()), gradient, second

    def _through_nodes(
        self, given: Given, z: Floats, pull: Floats, near: list[Floats], h: Floats | float, size: int
    ) -> Floats:
        """The part of the gradient that comes from the nodes following the mode and the curvature."""
        mode, root, loadings = self.centre.mode[:, 0], self.centre.root[:, :, 0], given.loadings[:, 0]
        first = [((rows[2] - rows[0]) / (2 * h))[0] for rows in near]
        second = [((rows[2] - 2 * rows[1] + rows[0]) / h**2)[0] for rows in near]
        # Reverse-mode steps: to the Cholesky factor, to the curvature, and then to the mode.
        by_factor = np.eye(len(z))[..., None] + np.einsum("cap,cbp->abp", z @ pull, root)
        by_factor[0, -1] = by_factor[-1, 0]
        by_curvature = -0.5 * np.einsum("acp,cdp,bdp->abp", root, by_factor, root)
        bent = np.einsum("abp,bvp->avp", by_curvature, loadings)
        by_second = (bent * loadings).sum(axis=0)
        by_mode = pull.sum(axis=1) - np.einsum("avp,vp->ap", loadings, by_second * second[0])
        by_pull = np.einsum("acp,bcp,bp->ap", root, root, by_mode)
        by_first = np.einsum("avp,ap->vp", loadings, by_pull)
        rows = [by_first * one - by_second * two for one, two in zip(first, second, strict=True)]
        by_loading = rows[0] * mode[:, None] + near[0][1] * by_pull[:, None] - 2 * first[0] * bent
        gradient = np.zeros(size)
        for term in self._terms:
            values = rows[term.channel] if term.effect is None else by_loading[term.effect]
            gradient[term.at] = np.einsum("vp,vpj->j", values, term.design)
        return gradient

    def _mean_hessian(
        self, given: Given, eta: Floats, slopes: list[Floats], u: Floats, weights: Floats, size: int
    ) -> Floats:
        """The Hessian given u, averaged over u. The kernels' derivatives are differenced once more."""
        block, spread, cuts, h = self.block, given.log_dispersion, given.cuts, 1e-7
        steps = [block.unit(given) * (1.0 if block.gaussian else h), *[h] * (len(slopes) - 1)]
        inputs = [(eta + steps[0], spread, cuts), (eta, spread + h, cuts)]
        inputs += [(eta, spread, cuts + h * shift) for shift in np.eye(cuts.shape[1])]
        hessian = np.zeros((size, size))
        for channel, (step, moved) in enumerate(zip(steps, inputs, strict=True)):
            changes = [
                new - old for new, old in zip(block.evaluate(*moved)[1:], slopes[: channel + 1], strict=False)
            ]
            for one in (term for term in self._terms if term.channel == channel):
                for other in self._terms:
                    if other.channel > channel or (
                        other.channel == channel and other.at.start > one.at.start
                    ):
                        continue
                    factor = weights
                    for effect in (one.effect, other.effect):
                        factor = factor if effect is None else factor * u[effect]
                    mean = np.einsum("kvp,kp->vp", changes[other.channel], factor) / step
                    left = (one.design * mean.reshape(*block.rows.shape, 1)).reshape(len(block.y), -1)
                    part = left.T @ other.design.reshape(len(block.y), -1)
                    hessian[one.at, other.at], hessian[other.at, one.at] = part, part.T
        return hessian


def unpack_root(entries: Floats) -> Floats:
    """L from its 0, 1 or 3 entries, by columns."""
    return np.array([[entries[0], 0.0], entries[1:]]) if len(entries) == 3 else np.diag(entries)
