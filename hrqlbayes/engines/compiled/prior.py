"""A prior as the sampler sees it: independent PyMC densities on linear combinations of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.engines.compiled.kernels import densities, linear
from hrqlbayes.engines.compiled.truncation import Link
from hrqlbayes.native.routines import Call


class Density(NamedTuple):
    """A PyMC distribution for a quantity v raised to `power`, where v is exp(q) if `logged` and else q."""

    distribution: str
    parameters: Mapping[str, float]
    logged: bool = False
    power: float = 1.0
    weight: float = 1.0
    """The density is raised to this power."""
    theta_power: float = 0.0
    """In a hybrid model, q is first multiplied by θ to this power."""


@dataclass(frozen=True, eq=False)
class Prior:
    """Density k applies to q = `rows[k]` @ x + `shift[k]`, and x lies between `lower` and `upper`."""

    densities: tuple[Density, ...]
    rows: Floats
    shift: Floats
    lower: Floats
    upper: Floats

    def link(self, x: Floats, at: slice | Ints, coefficients: slice) -> Link:
        """The links of the parameters at these positions, around `x`.

        A prior that spreads over orders of magnitude, as the inverse gamma does, gets in effect a logarithm.
        """
        spreads = [d.distribution in ("InverseGamma", "LogNormal") or d.power < 0 for d in self.densities]
        share = np.full(len(x), 0.7)
        share[coefficients] = 0.3  # Away from its bound a coefficient is normal, while an SD is skewed.
        share[self.rows[spreads].any(axis=0)] = 30.0
        return Link(x[at], self.lower[at], self.upper[at], share[at])

    def factors(self, total: Floats, log_theta: Floats, d_log_theta: Floats) -> Call:
        """A call that adds the log-density at its table's `q` to `total`, and writes `d_q`."""
        n = len(self.densities)
        slots = np.zeros((n, 6))
        kinds = []
        for slot, density in zip(slots, self.densities, strict=True):
            name, parameters = density.distribution, density.parameters
            if name == "TruncatedNormal":  # The bounds truncate it, and its constant does not matter.
                name, parameters = "Normal", {key: parameters[key] for key in ("mu", "sigma")}
            slot[1 : 1 + len(parameters)] = list(parameters.values())
            kinds.append((name, tuple(parameters)))
        addresses = {kind: densities.density_address(*kind) for kind in dict.fromkeys(kinds)}
        table = densities.Factors(
            n=n,
            routines=np.array([addresses[kind] for kind in kinds], dtype=np.int64),
            slot_addresses=slots.ctypes.data + slots.strides[0] * np.arange(n, dtype=np.int64),
            logged=np.array([density.logged for density in self.densities], dtype=np.int64),
            power=np.array([density.power for density in self.densities], dtype=np.float64),
            weight=np.array([density.weight for density in self.densities], dtype=np.float64),
            shift=self.shift,
            theta_power=np.array([density.theta_power for density in self.densities], dtype=np.float64),
            log_theta=log_theta,
            d_log_theta=d_log_theta,
            slots=slots,
            q=np.zeros(n),
            d_q=np.zeros(n),
            total=total,
        )
        return Call(densities.prior_factors, table)

    def calls(self, x: Floats, d_x: Floats, total: Floats, theta: slice = slice(0)) -> list[Call]:
        """Calls that add the log-density at `x` to `total`, and its gradient to `d_x`."""
        factors = self.factors(total, *((x[theta], d_x[theta]) if len(x[theta]) else np.zeros((2, 1))))
        there, back = linear.product(linear.in_order(self.rows), x, d_x, factors.table.q, factors.table.d_q)
        return [there, factors, back]
