"""The MCMC runner: parallel chains, convergence checks, and a further attempt where they fail."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.display import progress_bar
from hrqlbayes.engines.engine import Chain, Engine
from hrqlbayes.engines.nuts import STATISTICS, Settings
from hrqlbayes.evaluation.convergence import convergence, split_r_hat
from hrqlbayes.native.libraries import one_blas_thread, usable_cores

DRAWS = 1000
MAX_R_HAT, MAX_PERSON_R_HAT, MIN_ESS = 1.01, 1.05, 400
#: Shorter chains have an R-hat above the limit by chance alone.
_FEWEST_TO_RETRY = 50

# Each attempt starts afresh. The later ones tune longer, take shorter steps and keep only every few draws.
ATTEMPTS = (
    Settings(DRAWS, tune=80, thin=1, target_accept=0.75, exact_normal=True, short=True),
    Settings(DRAWS, tune=300, thin=2, target_accept=0.95, exact_normal=True),
    Settings(DRAWS, tune=1000, thin=4, target_accept=0.99, exact_normal=False),
)


class Checks(NamedTuple):
    """R-hat and ESS of each monitored quantity, and two figures for the run as a whole."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    divergences: int
    person_r_hat: float
    """The largest split R-hat of a person effect."""

    @property
    def unmixed(self) -> Any:
        return ~(self.r_hat <= MAX_R_HAT)

    @property
    def too_few(self) -> Any:
        return ~(np.minimum(self.ess_bulk, self.ess_tail) >= MIN_ESS)

    @property
    def people_unmixed(self) -> bool:
        return self.person_r_hat > MAX_PERSON_R_HAT

    @property
    def passed(self) -> bool:
        return not (self.divergences or self.unmixed.any() or self.too_few.any() or self.people_unmixed)


@dataclass(frozen=True, eq=False)
class Run:
    x: Floats
    """The shared parameters, shape (chains, draws, parameters)."""
    effects: Floats | None
    """The person effects in single precision, shape (chains, draws, effects, people)."""
    statistics: dict[str, Any]
    checks: Checks
    attempts: tuple[Settings, ...]


@contextmanager
def chain_progress(shown: bool, chains: int, total: int, label: str) -> Iterator[list[Any]]:
    """A callback for each chain. The bar appears only if the run lasts."""
    if not shown:
        yield [None] * chains
        return
    done = [0] * chains
    with progress_bar(chains * total, label, "draw") as bar:

        def callback(chain: int) -> Callable[[int], None]:
            def update(finished: int) -> None:
                done[chain] = finished
                bar.update(sum(done) - bar.n)

            return update

        yield [callback(chain) for chain in range(chains)]


def _run_chains(
    engine: Engine, settings: Settings, seeds: list[Any], cores: int, with_effects: bool, callbacks: list[Any]
) -> tuple[Floats, Floats | None, dict[str, Any]]:
    shape = len(seeds), settings.draws
    x = np.empty((*shape, engine.size))
    effects = np.empty((*shape, *engine.effects_shape), np.float32) if with_effects else None
    stop = threading.Event()

    def one(number: int) -> dict[str, Any]:
        if stop.is_set():
            return {}
        chain = Chain(
            settings=settings,
            rng=np.random.Generator(np.random.SFC64(seeds[number])),
            stop=stop,
            progress=callbacks[number],
            effects=None if effects is None else effects[number],
        )
        x[number], statistics = engine.run_chain(chain)
        return statistics

    with ThreadPoolExecutor(cores) as pool:
        try:
            statistics = list(pool.map(one, range(len(seeds))))
        finally:  # On Ctrl-C, or an error in one chain, the others stop too.
            stop.set()
    return x, effects, {name: np.array([chain[name] for chain in statistics]) for name in STATISTICS}


def check(monitored: Floats, effects: Floats | None, divergences: int) -> Checks:
    """Check draws of shape (chains, draws, quantities). A single chain is judged by its two halves."""
    r_hat, ess_bulk, ess_tail = convergence(monitored)
    if len(monitored) == 1:
        half = monitored.shape[1] // 2
        r_hat = convergence(monitored[0, : 2 * half].reshape(2, half, -1))[0]
    people = 1.0 if effects is None else np.max(split_r_hat(effects.reshape(*effects.shape[:2], -1)))
    return Checks(r_hat, ess_bulk, ess_tail, divergences, float(people))


def sample(
    engine: Engine,
    monitor: Callable[[Floats], Floats],
    *,
    seed: int | list[int],
    draws: int = DRAWS,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    with_effects: bool = True,
    progress: bool = False,
    enough: Callable[[Checks], bool] = lambda checks: checks.passed,
) -> Run:
    """Draw from the posterior. `monitor` maps rows of the engine's draws to the quantities to check.

    The draws depend on `seed` alone, not on `cores`.
    """
    cores = min(cores or usable_cores(), chains)
    with_effects = with_effects and engine.effects_shape[0] > 0
    attempts: list[Settings] = []
    with one_blas_thread():
        for settings, source in zip(ATTEMPTS, np.random.SeedSequence(seed).spawn(len(ATTEMPTS)), strict=True):
            least = settings.tune if attempts or tune is None else 0
            settings = settings._replace(draws=draws, tune=max(tune or 0, least))
            settings = engine.prepare(settings, len(attempts))
            attempts.append(settings)
            x = effects = None  # The last attempt's draws would double the peak memory.
            label = "Sampling" if len(attempts) == 1 else f"Sampling, attempt {len(attempts)}"
            with chain_progress(progress, chains, settings.tune + draws * settings.thin, label) as callbacks:
                x, effects, statistics = _run_chains(
                    engine, settings, source.spawn(chains), cores, with_effects, callbacks
                )
            monitored = monitor(x.reshape(chains * draws, -1)).reshape(chains, draws, -1)
            checks = check(monitored, effects, int(statistics["diverging"].sum()))
            # No further attempt can make a run that is too short for the checks pass them.
            if enough(checks) or chains * draws < MIN_ESS or draws < _FEWEST_TO_RETRY:
                break
            if not engine.worth_retrying(checks):
                break
    assert x is not None
    return Run(x, effects, statistics, checks, tuple(attempts))
