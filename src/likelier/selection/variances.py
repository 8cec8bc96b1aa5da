"""The test of one random effect's sd, whose null value of 0 lies on a boundary.

With df - 1 correlations that vanish with it, the statistic follows an equal mixture of χ² on df - 1 and on df degrees
of freedom (Self and Liang 1987; Stram and Lee 1994).
"""

import numpy as np
from scipy import special

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.selection.comparable import Entry

MIXTURE = "chi2 mixture"


def _roles(fitted: Fitted) -> list[str]:
    """The parameters' names, but an sd goes by its effect, since two models may well call it differently."""
    effects = fitted.setup.structure.effects
    by_effect = {sd.name: f"sd of {x.name}" for one in effects for x, sd in zip(one.symbols, one.sds, strict=True)}
    return [by_effect.get(name, name) for name in fitted.setup.names]


def added_variances(null: Entry, full: Entry) -> int:
    """How many sds the full model adds, if it is the null once they and their correlations are 0. Else 0."""
    if (integrated := full.fitted.integrated) is None:
        return 0
    small, large = _roles(null.fitted), _roles(full.fitted)
    added = {index for index, role in enumerate(large) if role not in small}
    sets = [{spread, *own} for spread, own in integrated.spreads.items() if spread in added]
    if not {*small} <= {*large} or not added <= set().union(*sets):
        return 0
    points = np.zeros((len(large), len(full.units)))
    points[[large.index(role) for role in small]] = null.fitted.point[:, null.units]
    value, error, _ = full.fitted.density.loss_at(points, full.units)
    error += null.fitted.error[null.units]
    gap = full.fitted.constant[full.units] - value - null.fitted.loglik[null.units]
    return len(sets) if (np.abs(gap) < 1e-5 + 2 * error).all() else 0


def mixture_p(statistic: Floats, df: Ints, tests: int = 1) -> Floats:
    """For the sum of the statistics of this many independent tests, whose degrees of freedom add up to `df`."""
    inside = np.arange(tests + 1)
    shares = -np.diff(special.bdtrc(np.arange(-1.0, tests + 1), tests, 0.5))
    freedom = df - tests + inside[:, None]
    tails = np.where(freedom > 0, special.chdtrc(np.maximum(freedom, 1), statistic), 0.0)
    return np.where(statistic < 1e-6, 1.0, shares @ tails)
