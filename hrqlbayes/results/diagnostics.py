"""Whether a fit can be trusted, and what to do if not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hrqlbayes.caveats import UNCONVERGED, Caveat
from hrqlbayes.display import Printable, count
from hrqlbayes.engines.mcmc import MAX_R_HAT, MIN_ESS, Checks
from hrqlbayes.engines.nuts import Settings


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Printable):
    """The checks of one fit.

    Attributes
    ----------
    table
        The figures behind the verdict: for MCMC, R-hat and ESS by term.
    problems
        A sentence for each failed check, which says what to do.
    notes
        What else is worth knowing, such as a second attempt of the sampler.
    divergences
        The number of divergent transitions among the kept draws.
    """

    table: pd.DataFrame
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    divergences: int = 0

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def warning(self) -> str:
        """What to show beside any result of the fit: empty if it converged."""
        if self.converged:
            return ""
        return Caveat(" ".join(["NOT CONVERGED: do not use these results.", *self.problems]), UNCONVERGED)

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return ["Converged" if self.converged else "NOT CONVERGED", *self.problems, *self.notes, self.table]


def _some(names: pd.Index) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def of_mcmc(names: Sequence[str], checks: Checks, attempts: Sequence[Settings]) -> Diagnostics:
    index, last = pd.Index(names, name="term"), attempts[-1]
    table = pd.DataFrame(
        {"r_hat": checks.r_hat, "ess_bulk": checks.ess_bulk, "ess_tail": checks.ess_tail}, index
    )
    longer = f"sample(draws={max(4 * last.draws, 1000)}, tune={max(2 * last.tune, 500)})"
    problems = []
    if checks.unmixed.any():
        problems.append(
            f"R-hat is above {MAX_R_HAT} for {_some(index[checks.unmixed])}: the chains disagree. "
            f"Run {longer}; if that fails too, simplify the model."
        )
    if checks.too_few.any():
        problems.append(
            f"The effective sample size is below {MIN_ESS} for {_some(index[checks.too_few])}. Run {longer}."
        )
    if checks.people_unmixed:
        problems.append(
            f"The chains disagree on some person effects (R-hat {checks.person_r_hat:.2f}). Run {longer}."
        )
    if checks.divergences:
        problems.append(
            f"{count(checks.divergences, 'transition')} diverged, so part of the posterior may be missed. "
            "Use the default priors or tighter ones, or drop terms that the data say little about."
        )
    notes = []
    if len(attempts) > 1:
        notes.append(
            f"The first attempt fell short of the checks. These draws are from attempt {len(attempts)}: "
            f"{last.tune} tuning steps, target acceptance {last.target_accept}, one draw kept in {last.thin}."
        )
    return Diagnostics(table.replace(np.inf, np.nan), tuple(problems), tuple(notes), checks.divergences)
