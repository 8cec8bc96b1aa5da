"""The Fisher information approximation to minimum description length (Rissanen 1996; Pitt, Myung and Zhang 2002).

The penalty is (k/2) log(N/2π) + log ∫ √det I, with I the information of one trial, over the model's whole region.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.model.sample import Sample
from likelier.parallel import run_blocks
from likelier.selection.candidate import Candidate, frequencies, pieces, planned_trials, pooled
from likelier.selection.importance import Proposal, Weighted, adapted, first_proposal, weighted_draws
from likelier.selection.information import Information
from likelier.selection.region import Region
from likelier.tables import Table, number_label

PRECISION = 0.005
MOST_PARAMETERS = 100
# Beyond this coordinate a parameter cannot be told from its bound.
_FARTHEST = 32.0
# Numbers that the integral may compute in all, if it does not reach its precision first.
_BUDGET = 4e8
_MOST_POINTS = 2**21
# Simulated rows behind each point's information. The bias of the log determinant falls as one over this.
_SIMULATED_ROWS = 2000


class Penalty(NamedTuple):
    """`log_volume` is log ∫ √det I, and `error` its standard error from `points` Monte Carlo points."""

    k: int
    nobs: float
    log_volume: float
    error: float
    points: int

    def at(self, nobs: Any) -> Any:
        return self.k / 2 * np.log(nobs / (2 * math.pi)) + self.log_volume

    @property
    def value(self) -> float:
        return float(self.at(self.nobs))


@dataclass(frozen=True, eq=False)
class Integrand:
    """√det I in the region's coordinates."""

    candidate: Candidate
    table: Table
    weights: str | None
    simulated_rows: int = _SIMULATED_ROWS

    def __post_init__(self) -> None:
        self.candidate.refuse_effects("The complexity penalty", "Use AIC, BIC or cv, or the model of one participant.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Integrand, (self.candidate, self.table, self.weights, self.simulated_rows)

    @cached_property
    def cells(self) -> tuple[Sample, Floats]:
        """The distinct rows, and how many rows each stands for."""
        candidate = self.candidate
        sample = candidate.sample(self.table)
        copies, trials = frequencies(self.table, self.weights)[sample.table_rows()], candidate.trials(sample)
        if not copies @ trials > 0:
            raise DataError("The design holds no trials that the model describes.")
        if candidate.structure.states:
            return sample, copies
        totals = [sample.column(planned_trials(one)) for one in candidate.scored]
        rows, copies = pooled(
            [*totals, *(sample.columns[leaf] for leaf in candidate.predictors)], copies * (trials > 0)
        )
        return sample.take(rows, np.array([len(rows)])), copies

    @cached_property
    def nobs(self) -> float:
        return float(self.cells[1] @ self.candidate.trials(self.cells[0]))

    @cached_property
    def region(self) -> Region:
        return Region(self.candidate, self.cells[0])

    @cached_property
    def information(self) -> Information:
        sample = self.cells[0]
        # Rows of one sequence are far from independent, so a learner needs more of them.
        least = self.simulated_rows // 125 if self.candidate.structure.states else 1
        return Information(self.candidate, sample, max(least, -(-self.simulated_rows // len(sample))))

    @property
    def cost(self) -> int:
        return len(self.information.owners) * len(self.candidate.names)

    @property
    def effort(self) -> int:
        """As `cost`, which counts the numbers in memory, but for time: a simulated row takes several times as long."""
        return self.cost * (4 if self.information.is_simulated else 1)

    def triangles(self, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The lengths of the roots' columns, (points, k), and R of their QR decomposition at length 1.

        Squaring the roots into the information would lose half the digits of a determinant that is nearly 0.
        """
        roots = self.information.roots(points, rng)
        with np.errstate(all="ignore"):
            roots = roots * np.sqrt(self.cells[1] / self.nobs)[self.information.owners, None]
            lengths = np.sqrt(np.einsum("prk,prk->pk", roots, roots))
            roots = np.nan_to_num(roots / lengths[:, None], copy=False, posinf=0.0, neginf=0.0)
        lacking = max(0, len(points) - roots.shape[1])
        return lengths, np.pad(np.linalg.qr(roots, mode="r"), [(0, 0), (0, lacking), (0, 0)])

    def logs(self, coordinates: Floats, rng: np.random.Generator) -> Floats:
        """-inf outside the region, and NaN where floating point can no longer follow the model."""
        logs = np.full(coordinates.shape[1], -np.inf)
        for part in pieces(len(logs), self.cost):
            points, log_jacobian, _ = self.region.map(coordinates[:, part])
            beyond = (np.abs(coordinates[:, part]) > _FARTHEST).any(axis=0)
            inside = (log_jacobian > -np.inf) & ~beyond & self.candidate.valid(self.cells[0], points)
            logs[part][beyond] = np.nan
            if inside.any():
                lengths, triangles = self.triangles(points[:, inside], rng)
                sines = np.abs(triangles.diagonal(0, 1, 2))
                with np.errstate(all="ignore"):
                    found = (np.log(np.where(sines > 1e-13, sines, 0.0)) + np.log(lengths)).sum(axis=1)
                logs[part][inside] = np.where(np.isfinite(lengths).all(axis=1), found + log_jacobian[inside], np.nan)
        return logs


def penalty_of(integrand: Integrand, seed: int, executor: Any, precision: float = PRECISION) -> Penalty:
    if integrand.candidate.is_curve:
        raise ModelError('A curve has no likelihood, and so no complexity. Give it one: "y ~ normal(curve, sd)".')
    if (size := len(integrand.candidate.names)) > MOST_PARAMETERS:
        raise ModelError(
            f"The model has {size:,} parameters, and complexity integrates over {MOST_PARAMETERS} at most."
        )
    if size == 0:
        return Penalty(0, integrand.nobs, 0.0, 0.0, 0)
    rough, rng = replace(integrand, simulated_rows=_SIMULATED_ROWS // 8), generator(seed)
    _require_identified(rough, rng)
    count = int(np.clip(3e6 / rough.effort, 400, 4096)) + (60 if rough.information.is_simulated else 200) * size
    proposal, found = adapted(
        size, partial(rough.logs, rng=rng), count, rng, partial(_require_convergence, rough, rng=rng, share=0.3)
    )
    if len(found.log_weights) < 2:
        raise ModelError("The region in which the model is valid is too small to find. Bound its parameters to it.")
    _require_convergence(rough, found, rng)

    count = int(np.clip(8e6 / integrand.effort, 128, 16384))
    most = int(np.clip(_BUDGET / integrand.effort, 4 * count, _MOST_POINTS)) // count
    work, sums, wanted = partial(_summed_weights, integrand, proposal, count, seed), np.zeros((0, 2)), 2
    while len(sums) < wanted:
        sums = np.vstack([sums, *run_blocks(work, range(len(sums), wanted), "Complexity", executor)])
        (first, second), points = np.logaddexp.reduce(sums), count * len(sums)
        error = math.sqrt(max(math.exp(second - 2 * first) - 1 / points, 0.0))
        if error > precision:
            wanted = min(most, math.ceil(len(sums) * min(1.2 * (error / precision) ** 2, 16)))
    return Penalty(size, integrand.nobs, float(first - math.log(points)), error, points)


def penalties_of_fit(fitted: Fitted, seed: int, executor: Any) -> list[Penalty]:
    """By unit, on the rows that it scored. Units whose designs have the same proportions share one integral."""
    density, setup = fitted.density, fitted.setup
    if not setup.is_text:
        raise ModelError("It is a Python function, and FIA needs expectations over data. Use AIC, BIC or cv.")
    if fitted.is_least_squares:
        raise ModelError("It was fitted by least squares, and FIA needs a family fitted by maximum likelihood.")
    candidate, sample, known, penalties = Candidate(setup.model, setup.table, setup.parameters), density.sample, {}, []
    # A missed trial of a sequence keeps its place.
    used = np.arange(len(sample)) if candidate.structure.states else density.scored
    for rows in np.split(used, np.searchsorted(sample.unit_of_row[used], np.arange(1, density.units))):
        integrand = Integrand(candidate, setup.table.take(np.sort(sample.table_rows(rows))), setup.weights)
        cells, copies = integrand.cells
        design = np.array([copies * candidate.trials(cells) / integrand.nobs, *map(cells.column, candidate.predictors)])
        key = (design if candidate.structure.states else design[:, np.lexsort(design)]).tobytes()
        if key not in known:
            known[key] = penalty_of(integrand, seed, executor)
        penalties.append(known[key]._replace(nobs=integrand.nobs))
    return penalties


def _summed_weights(integrand: Integrand, proposal: Proposal, count: int, seed: int, block: int) -> Floats:
    """The logs of the sums of the weights and of their squares."""
    rng = generator(seed, 1, block)
    logs = weighted_draws(proposal, partial(integrand.logs, rng=rng), count, rng).log_weights
    return np.asarray(np.logaddexp.reduce([logs, 2 * logs], axis=1))


def _require_identified(integrand: Integrand, rng: np.random.Generator) -> None:
    candidate = integrand.candidate
    points, log_jacobian, _ = integrand.region.map(0.5 * first_proposal(len(candidate.names)).draw(2000, rng))
    points = points[:, (log_jacobian > -np.inf) & candidate.valid(integrand.cells[0], points)]
    points = points[:, pieces(2000, integrand.cost)[0]][:, :200]
    if points.shape[1] == 0:
        return
    lengths, triangles = integrand.triangles(points, rng)
    if not (finite := np.isfinite(lengths).all(axis=1)).any():
        raise ModelError("The model's information has no value at any point tried. Check the design's values.")
    _, values, directions = np.linalg.svd(triangles[finite])
    if values[:, -1].max() < 1e-9:
        best = np.argmax((values > 1e-9).sum(axis=1))
        involved = np.abs(directions[best][values[best] < 1e-9]).max(axis=0) > 1e-5
        names = [name for name, flat in zip(candidate.names, involved, strict=True) if flat]
        raise ModelError(
            f"This design cannot identify {listing(names)}, so det I is 0 everywhere and there is no penalty. "
            f'Add conditions, or fix a parameter, as in "{names[-1]} = …".'
        )


def _require_convergence(integrand: Integrand, found: Weighted, rng: np.random.Generator, share: float = 0.02) -> None:
    """An integral that diverges piles up against the limits of floating point, so a push takes its mass beyond them."""
    chosen = found.points[:, rng.choice(len(found.log_weights), 400, p=found.shares())]
    points, _, open_ends = integrand.region.map(chosen)
    lost = np.zeros(open_ends.shape[:2])
    for side, index in np.ndindex(lost.shape):
        pushed = chosen.copy()
        pushed[index] += 3.0 if side else -3.0
        beyond = np.abs(pushed[index]) > _FARTHEST
        # Overflow comes early only where a parameter is huge, and exp(x) overflows at x = 710.
        far = open_ends[side, index] & ~beyond & (np.abs(pushed[index]) > 3)
        pushed[index] -= 2.5 if side else -2.5
        beyond[far] = np.isnan(integrand.logs(pushed[:, far], rng))
        lost[side, index] = beyond.mean()
    if lost.max() < share:
        return
    causes = []
    for index in np.flatnonzero(lost.max(axis=0) >= max(share, 0.2 * lost.max())):
        side = int(lost[:, index].argmax())
        bound = integrand.candidate.bounds[side, index]
        end = number_label(bound) if np.isfinite(bound) else ("minus infinity", "infinity")[side]
        if not np.isfinite(bound) and not open_ends[side, index].all():
            end = number_label(round(float(np.median(points[index])), 6) + 0.0)
        causes.append((integrand.candidate.variables[index].name, end))
    moves = listing(f"{name} goes to {end}" for name, end in dict.fromkeys(causes))
    raise ModelError(
        f"The complexity is infinite: the integral diverges as {moves}. Bound "
        f'{listing(dict(causes))} to the values that you would believe, as in "{causes[0][0]} in [low, high]".'
    )


def least_trials(penalties: Mapping[str, Penalty]) -> float:
    """The N above which more parameters, or any, mean a larger penalty (Heck, Moshagen and Erdfelder 2014)."""
    none = Penalty(0, 0.0, 0.0, 0.0, 0)
    crossings = [
        2 * math.pi * math.exp(min(2 * (b.log_volume - a.log_volume) / (a.k - b.k), 700))
        for a, b in combinations([none, *penalties.values()], 2)
        if a.k != b.k
    ]
    return max(crossings, default=0.0)


def penalty_notes(penalties: Mapping[str, Penalty], precision: float = PRECISION) -> list[str]:
    notes = [
        f"The integral of {name} stopped at a Monte Carlo error of {one.error:.2g}. Narrower bounds make it easier."
        for name, one in penalties.items()
        if one.error > 10 * precision
    ]
    nobs, least = min(one.nobs for one in penalties.values()), least_trials(penalties)
    if nobs < least:
        notes.append(
            f"N = {number_label(nobs)} is too small to trust a ranking by FIA: below N = {math.ceil(least):,.8g}, "
            "a model here is penalised less than one with fewer parameters would be."
        )
    return notes
