"""The posterior of a model without a formula. The kernel gives the priors, and each point takes a call of its own.

A trajectory's slopes are differences. Their error costs only speed: any slopes that depend on the point alone keep a
trajectory reversible, and its end is accepted by the true density.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.errors import ModelError
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.optima import KEPT, distinct
from likelier.optimize.starts import draw
from likelier.parallel import pulse
from likelier.sampling.chains import flat
from likelier.sampling.modes import Modes
from likelier.sampling.target import Target

# In a coordinate's sd given the others: the step of a forward difference, and of a central one across any noise.
_STEP, _ACROSS_NOISE = 1e-3, 0.5
_CALLS_A_PULSE, _REPEATED = 256, 16
# In log-likelihood units. A simulation's draws also move the whole posterior, by about ten times as many sds.
_MOST_NOISE = 0.02
# On a line through the mode, three sds each way.
_PLACES = 512
# A round has so many runs. If a mode has a twin, the chance that this many runs all miss it is 0.4%.
_ROUNDS, _RUNS, _MET = 8, 12, 8
# In log units, the lead over a mode at which it no longer counts here.
_NOTABLE = 4.0


@dataclass(frozen=True)
class FunctionTarget(Target):
    """Its stages have the priors alone. The `steps` of its differences are (units, coordinates)."""

    density: Density
    steps: Floats

    @staticmethod
    def beside(priors: Target, density: Density, modes: Modes) -> FunctionTarget:
        draws = modes.draws[:, 0] - modes.draws[:, 0].mean(axis=2, keepdims=True)
        sds = np.linalg.norm(draws, axis=2, keepdims=True)
        given_others = sds[..., 0] / np.linalg.norm(np.linalg.pinv(np.nan_to_num(draws / sds)), axis=1)
        steps = given_others / np.sqrt(draws.shape[2]) * (_ACROSS_NOISE if density.is_rough else _STEP)
        found = FunctionTarget(**vars(priors), density=density, steps=steps)
        found._require_same_values(modes.draws[:, 0, :, :_REPEATED])
        if density.is_rough and density.noise.max() > _MOST_NOISE:
            found._require_own_steps(modes)
        return found

    def _require_own_steps(self, modes: Modes) -> None:
        """Unlike a simulation's, those of a change point are at most one a row, and leave other parameters smooth."""
        density, unit = self.density, int(self.density.trials.argmax())
        moves = np.diag(modes.draws[unit, 0].std(axis=1))[..., None] * np.linspace(-3, 3, _PLACES)
        values = self.of_units(np.array([unit])).values(modes.inside[unit, 0, :, None] + flat(moves)[None])[0]
        lines = density.loss_at(values, np.full(values.shape[1], unit)).value.reshape(self.size, -1)
        lines, noise = np.where(lines < np.inf, lines, np.nan), density.noise[unit]
        is_smooth = ~(np.abs(np.diff(lines, 4)) > 1e-3 * noise).any(axis=1)
        is_sparse = (np.abs(np.diff(lines)) > 0).sum(axis=1) <= min(density.sample.counts[unit], _PLACES / 2)
        if not (is_smooth.any() and (is_smooth | is_sparse).all()):
            raise ModelError(
                f"The function is too rough to sample: near its mode its values stray by about {noise:.2g} from a "
                f"smooth surface, and the limit is {_MOST_NOISE}. The draws would describe that error too.\n"
                "If it simulates, use more draws, and if it calls a solver, tighten the tolerance. If the steps are "
                "the model's own, write it as text."
            )

    def _require_same_values(self, points: Floats) -> None:
        """A simulation may agree with itself at the start, as where all its draws fall on one side."""
        if not np.allclose(self.log_density(points), self.log_density(points), rtol=1e-9):
            raise ModelError(
                "The function gave two different values for the same parameters, so it has no posterior.\n"
                "If it draws random numbers, make the generator inside it from a fixed seed."
            )

    def of_units(self, units: Ints) -> FunctionTarget:
        own = super().of_units(units)
        assert isinstance(own, FunctionTarget)
        return replace(own, density=self.density.of_units(units), steps=self.steps[units])

    def log_density(self, points: Floats) -> Floats:
        found, values = super().log_density(points), self.values(points)
        valid = np.argwhere(found > -np.inf)
        for some in np.split(valid, range(_CALLS_A_PULSE, len(valid), _CALLS_A_PULSE)):
            units, draws = some.T
            found[units, draws] -= self.density.loss_at(values[units, :, draws].T, units).value
            pulse()
        return found

    @np.errstate(all="ignore")
    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        found, steps = self.log_density(points), self.steps[..., None]
        # Nothing is called beside a point that is not valid.
        points = np.where((found > -np.inf)[:, None], points, np.nan)

        def moved(side: int) -> Floats:
            each = points[:, :, None] + side * (steps * np.eye(self.size))[..., None]
            return self.log_density(each.reshape(self.units, self.size, -1)).reshape(points.shape)

        slopes = (moved(1) - moved(-1)) / 2 if self.density.is_rough else moved(1) - found[:, None]
        return found, np.nan_to_num(slopes / steps, posinf=0.0, neginf=0.0)


def with_runs_from_the_prior(density: Density, optima: Runs, rng: np.random.Generator) -> Runs:
    """No graph shows a function's mirror images and swapped labels. But from the prior, runs reach each about as often.

    So they go on until a round has found no new mode, and enough have ended at the known ones to have met any other.
    """
    priors, going, met = density.priors, np.arange(density.units), np.zeros(density.units)
    assert priors
    for _ in range(_ROUNDS):
        starts = draw(density, going, _RUNS, rng)
        for index, margin in enumerate(priors.margins):
            starts[index] = margin.draws(_RUNS, rng) if margin.is_proper else starts[index]
        runs = density.approach(starts.reshape(density.size, -1), going.repeat(_RUNS))
        known = optima[lanes := (KEPT * going[:, None] + np.arange(KEPT)).ravel()]
        both = one_after_another([known, runs])
        found = distinct(density, both[np.argsort(both.units, kind="stable")], len(going))
        ceiling = found.value[::KEPT, None] + _NOTABLE
        before, after, ended = ((x.value.reshape(len(going), -1) < ceiling).sum(axis=1) for x in (known, found, runs))
        optima, met[going] = optima.replaced(lanes, found), np.where(after == before, met[going] + ended, 0)
        if len(going := going[(met[going] < _MET * after) & (after < KEPT)]) == 0:
            break
    return optima
