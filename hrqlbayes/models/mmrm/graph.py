"""An MMRM as an ordinary PyMC model."""

from typing import Any

import numpy as np

from hrqlbayes.engines.mmrm.sampler import MMRMPrior
from hrqlbayes.gls.blocks import Repeated
from hrqlbayes.gls.covariance import Scheduled
from hrqlbayes.native.libraries import import_pymc


def pymc_model(data: Repeated, structure: Scheduled, prior: MMRMPrior, coordinates: dict[str, Any]) -> Any:
    """`y` is each score given the same person's earlier ones, whose product is the joint likelihood."""
    pm = import_pymc()
    import pytensor.tensor as pt

    visits, person = len(structure.sd_index), np.unique(data.person, return_inverse=True)[1]
    seen = np.zeros((person[-1] + 1, visits), dtype=bool)
    seen[person, data.visit] = True
    distinct, pattern = np.unique(seen, axis=0, return_inverse=True)
    both = distinct[:, :, None] & distinct[:, None, :]
    with pm.Model(coords=coordinates) as model:
        covariance = np.linalg.inv(prior.precision)
        beta = pm.MvNormal(
            "beta", mu=covariance @ prior.shift, chol=np.linalg.cholesky(covariance), dims="term"
        )
        sd = pm.HalfNormal("sigma", sigma=prior.sd_scale, dims="sigma_term")[structure.sd_index]
        rho = pm.Uniform("correlation", lower=-1, upper=1, dims="correlation_term")[
            structure.correlation_index
        ]
        correlation = pt.where(structure.power > 0, rho ** np.maximum(structure.power, 1), 1.0)
        pm.Potential("valid_correlations", pt.where(pt.linalg.eigh(correlation)[0].min() > 0, 0.0, -np.inf))
        root = pt.linalg.cholesky(pt.where(both, pt.outer(sd, sd) * correlation, np.eye(visits)))
        whitening = pt.linalg.inv(root)[pattern[person], data.visit]
        residuals = pt.zeros(seen.shape)[person, data.visit].set(data.y - data.X @ beta)
        error = pt.sum(whitening * residuals[person], axis=1)
        spread = root[pattern[person], data.visit, data.visit]
        pm.Normal("y", mu=data.y - spread * error, sigma=spread, observed=data.y, dims="row")
    return model
