"""What the MCMC runner asks of a sampler."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.engines.nuts import Settings


class Chain(NamedTuple):
    """One chain to run."""

    settings: Settings
    rng: np.random.Generator
    stop: threading.Event
    """Set on Ctrl-C, or when another chain fails."""
    progress: Callable[[int], None] | None
    """Takes the number of steps that are done."""
    effects: Floats | None
    """Where the person effects go, shape (draws, effects, people); None if they are not wanted."""


class Engine[P](ABC):
    """Draws from the posterior of one model. `mcmc.sample` adds threads, seeds, checks and further attempts.

    A draw is a row of `size` numbers in the engine's own terms, and the person effects.
    """

    name: ClassVar[str]
    size: int
    #: The number of effects that each person has, and the number of people.
    effects_shape: tuple[int, int]
    #: The tuning steps and draws of a fold's one chain, which is run for a single prediction.
    fold_length: tuple[int, int] = (200, 500)

    @abstractmethod
    def keeping(self, rows: Bools, choices: Bools | None) -> Self:
        """The engine for a fold, which keeps these fitted rows and paired choices."""

    @abstractmethod
    def prepare(self, settings: Settings, attempt: int) -> Settings:
        """Do what the chains of an attempt share, and return the settings that suit this model.

        Attempts count from 0.
        """

    @abstractmethod
    def run_chain(self, chain: Chain) -> tuple[Floats, dict[str, Any]]:
        """The draws, shape (draws, size), and `nuts.STATISTICS`. Several threads call this at once."""

    @abstractmethod
    def parameters(self, x: Floats, seed: int = 0) -> P:
        """Rows of draws as the model's parameters."""

    def worth_retrying(self, checks: Any) -> bool:
        """Whether a further attempt could pass the `mcmc.Checks` that this one failed."""
        return True

    def fold_monitor(self, left_out: Bools) -> Callable[[Floats], Floats] | None:
        """A quick stand-in for the prediction of these rows: from draws to one column. None for no such."""
        return None
