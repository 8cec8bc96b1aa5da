"""With priors too, equal problems give equal answers however they are written."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pytest
from contract.features import FEATURES
from contract.problems import PROBLEMS
from contract.reference import Enumerated
from contract.spellings import SPELLINGS
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

# Each problem, and the means and sds of normal priors on `a` and `b`.
MODES = {
    "regular": (PROBLEMS["regular"], (0.8, 0.1), (0.1, 0.02)),
    "bound": (PROBLEMS["bound"], (1.5, 0.3), (0.1, 0.2)),
    "edge": (PROBLEMS["edge"], (1, 0.3), (0.1, 0.05)),
    "sd": (PROBLEMS["sd"], (0, 1), (0.5, 0.5)),
    "separated": (replace(PROBLEMS["separated"], status="ok", flagged=()), (0, 1), (0, 2.5)),
    "two_optima": (PROBLEMS["two_optima"], (1, 1), (1, 1)),
    "learner": (PROBLEMS["learner"], (1, 0.5), (0.3, 0.2)),
}
CHECKED = ("estimates", "verdict", "wald", "profile", "derive", "prediction", "saving")


class Mode(Enumerated):
    """The priors count as one more row, except in `loglik`."""

    # The log-likelihood has a slope at the mode, so it needs a sharper point than a maximum does.
    zooms = 18

    def __init__(self, name, levels):
        self.name, (problem, *self.priors) = name, MODES[name]
        super().__init__(problem, levels, (0, 1))

    def logliks(self, point):
        prior = sum(stats.norm.logpdf(x, *own) for x, own in zip(point, self.priors, strict=True))
        rows = super().logliks(point)
        return np.concatenate([rows, np.reshape(prior, (*rows.shape[:-1], 1))], axis=-1)

    @cached_property
    def loglik(self):
        others = mode(self.name, "A").loglik * (len(self.levels) - 1) if self.levels[1:] else 0
        return self.logliks(self.point)[:-1].sum() + others


mode = cache(Mode)


@cache
def written(name, spelling):
    problem, a, b = MODES[name]

    class WithPriors(SPELLINGS[spelling]):
        # The sandwich is refused.
        has_cases = False

        @property
        def reference(self):
            return mode(name, self.units[0])

        def model(self, null=False):
            return f"{super().model(null)}\nprior a ~ normal{a}; prior b ~ normal{b}"

    return WithPriors(problem)


@pytest.mark.parametrize("feature", CHECKED)
@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        (name, spelling)
        for name, (problem, *_) in MODES.items()
        for spelling in SPELLINGS
        if spelling != "function" and SPELLINGS[spelling].can_write(problem)
    ],
)
def test_a_mode_does_not_depend_on_the_spelling(name, spelling, feature):
    FEATURES[feature](written(name, spelling))
