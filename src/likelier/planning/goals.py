"""What a design is chosen for, as a function of the shares of the trials that the pieces of a pool get."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy.special import log_ndtr

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, named
from likelier.fitting.fit import estimate
from likelier.graph.expr import BY_ROW, symbol, total, where
from likelier.model.likelihood import WEIGHT
from likelier.model.sample import Sample
from likelier.optimize.descend import descend
from likelier.planning.experiment import Drawn, few_outcomes, tabulated
from likelier.planning.pool import Pool
from likelier.selection.candidate import pieces
from likelier.selection.information import Information

_MOST_NUMBERS = 6e7
# Simulated rows in all, and at most for one piece.
_SIMULATED_ROWS, _ROWS_OF_A_PIECE = 1_500_000, 16_000
# The best design for one quantity often cannot identify the model, so this much of the goal stays on all parameters.
_KEPT_FOR_ALL = 0.05
_TRUE_LOG_DENSITY = symbol("the true log density", BY_ROW)


class Goal(ABC):
    """To be made large. `tolerance` is the relative gain, by the equivalence theorem, that is not worth seeking."""

    pool: Pool
    tolerance: float
    # How many evaluations one step of the search can afford.
    evaluations: int

    @abstractmethod
    def evaluate(self, active: Ints, shares: Floats, everywhere: bool = False) -> tuple[float, Floats]:
        """The value, and its slopes by the shares of the active pieces, or with `everywhere` of all."""


class Precision(Goal):
    """The mean over `points` of log det I / k, or of minus the log variance of a quantity with these `gradients`."""

    tolerance, evaluations = 1e-6, 256

    def __init__(self, pool: Pool, points: Floats, gradients: Floats | None, rng: np.random.Generator) -> None:
        (size, count), experiment = points.shape, pool.experiment
        if count * len(pool) * size**2 > _MOST_NUMBERS:
            raise ModelError(
                f"{len(pool):,} conditions are too many for a model of {size} parameters. "
                "List the values to choose among in " + named("vary") + ", or give one set of true values."
            )
        sample = experiment.samples[0]
        most = max(64, _ROWS_OF_A_PIECE * len(pool) // len(sample)) // min(count, 8)
        draws = int(np.clip(_SIMULATED_ROWS / count / len(sample), 4, most))
        information = Information(experiment.models[0], sample, draws)
        owners = pool.piece_of_row[sample.table_rows(information.owners)]
        order = np.argsort(owners, kind="stable")
        ends = np.searchsorted(owners[order], np.arange(len(pool) + 1))
        each = np.empty((len(pool), count, size, size))
        for part in pieces(count, len(owners) * size):
            roots = information.roots(points[:, part], rng)[:, order]
            for piece, trials in enumerate(pool.trials):
                own = roots[:, ends[piece] : ends[piece + 1]]
                each[piece, part] = own.transpose(0, 2, 1) @ own / trials
        # Where a probability is exactly 1 the information is infinite, which no real trial would deliver.
        each[~np.isfinite(each).all(axis=(2, 3))] = 0.0
        self.scale = np.sqrt(each.mean(axis=0).diagonal(0, 1, 2)) + 1e-150
        self.pool, self.each = pool, each / self.scale[:, :, None] / self.scale[:, None, :]
        self.gradients = None if gradients is None else gradients.T / self.scale

    def matrices(self, active: Ints, shares: Floats) -> Floats:
        return np.tensordot(shares, self.each[active], 1)

    def is_identified(self, active: Ints, shares: Floats) -> bool:
        return bool(np.median(np.linalg.eigvalsh(self.matrices(active, shares))[:, 0]) > 1e-11)

    def _parts(self, active: Ints, shares: Floats) -> tuple[Floats, Floats, Floats]:
        """By point: the goal for all parameters, that for the quantity, and the derivative by the matrix."""
        size = self.each.shape[-1]
        # The ridge lets the search pass through designs that identify nothing.
        matrices = self.matrices(active, shares) + 1e-12 * np.eye(size)
        inverses = np.linalg.inv(matrices)
        overall = (np.linalg.slogdet(matrices)[1] + 2 * np.log(self.scale).sum(axis=1)) / size
        if self.gradients is None:
            return overall, overall, inverses / size
        pulls = np.einsum("pij,pj->pi", inverses, self.gradients)
        variances = np.abs((pulls * self.gradients).sum(axis=1))
        own = pulls[:, :, None] * pulls[:, None, :] / variances[:, None, None]
        return overall, -np.log(variances), _KEPT_FOR_ALL * inverses / size + (1 - _KEPT_FOR_ALL) * own

    def log_precisions(self, active: Ints, shares: Floats) -> Floats:
        """Of one trial, by point."""
        return self._parts(active, shares)[1]

    def evaluate(self, active: Ints, shares: Floats, everywhere: bool = False) -> tuple[float, Floats]:
        overall, own, derivative = self._parts(active, shares)
        slopes = np.tensordot(self.each if everywhere else self.each[active], derivative, 3) / len(own)
        return float((_KEPT_FOR_ALL * overall + (1 - _KEPT_FOR_ALL) * own).mean()), slopes


class Discrimination(Goal):
    """Minus the log of the chance of choosing wrongly, averaged over the models and their true values.

    A rival that is fitted to the true model's expected data falls short of it by the Kullback–Leibler divergence D.
    The log-likelihood ratio is then about normal with mean D and variance 2D, and so positive with chance Φ(√(D/2)).
    """

    def __init__(self, pool: Pool, truths: Sequence[Floats], rng: np.random.Generator) -> None:
        self.pool, self.trials, self.models = pool, pool.stock.experiment.trials, len(truths)
        expected = [_expected_data(pool, source, truth, self.trials, rng) for source, truth in enumerate(truths)]
        self.tolerance, self.evaluations = (5e-3, 12) if any(draws for _, draws in expected) else (3e-4, 50)
        self.rivals = [
            _Rival(pool, target, *expected[source]) for source, target in permutations(range(len(truths)), 2)
        ]

    def evaluate(self, active: Ints, shares: Floats, everywhere: bool = False) -> tuple[float, Floats]:
        # (true model, rival, point, piece)
        each = np.array([rival.divergences(active, shares, everywhere) for rival in self.rivals])
        each = each.reshape(self.models, self.models - 1, *each.shape[1:])
        # The offset keeps the slope finite where a rival contains the true model.
        z = np.sqrt(np.maximum(self.trials * (each[..., active] if everywhere else each) @ shares, 0) / 2 + 0.02)
        right = log_ndtr(z).sum(axis=1, keepdims=True)
        wrong = max(-float(np.expm1(right).mean()), 1e-300)
        rates = np.exp(right - log_ndtr(z) - z**2 / 2) / (2 * np.pi) ** 0.5 * self.trials / (4 * z)
        return -np.log(wrong), np.tensordot(rates, each, 3) / right.size / wrong


def _log_densities(pool: Pool, model: int, sample: Sample, points: Floats) -> Floats:
    candidate = pool.experiment.models[model]
    root = total(where(one.applies, one.family.log_density(one.response), 0) for one in candidate.scored)
    return sample.values([root], candidate.at(points), candidate.structure.states)[0]  # type: ignore[no-any-return]


def _expected_data(
    pool: Pool, source: int, truth: Floats, trials: float, rng: np.random.Generator
) -> tuple[Drawn, int]:
    """For each true point, weighted rows that stand for one of each piece; and the draws of each, or 0 if exact."""
    experiment, draws = pool.experiment, 0
    model, rows = experiment.models[source], np.arange(len(experiment.table))
    sample = experiment.rows_of(source, rows)
    is_normal = all(one.family.name == "normal" for other in experiment.models for one in other.scored)
    if not experiment.has_states and (outcomes := few_outcomes(model, sample, nodes=is_normal)):
        drawn = tabulated(model, outcomes, sample, truth)
    else:
        most = max(2, _SIMULATED_ROWS / 3 / truth.shape[1] / len(rows))
        draws = int(np.clip(8 * trials / pool.trials.mean(), 1, most))
        drawn = experiment.draw(source, np.repeat(truth, draws, axis=1), rng, each_row=True)
        drawn.carried[WEIGHT] = np.full(len(drawn.rows), 1 / draws)
    drawn.carried[_TRUE_LOG_DENSITY] = _log_densities(pool, source, experiment.sample_of(source, drawn), drawn.truth)
    return drawn, draws


class _Rival:
    """One model, fitted to another's expected data at each true point. Refits begin where the last ended."""

    def __init__(self, pool: Pool, target: int, drawn: Drawn, draws: int) -> None:
        sample = pool.experiment.sample_of(target, drawn)
        self.sample = Sample(sample.columns, sample.bounds[:: draws or 1], sample.origin)
        self.pool, self.target, self.is_exact = pool, target, not draws
        self.whole = pool.experiment.density(target, self.sample)
        self.units, self.active = np.arange(len(self.sample.counts)), np.zeros(0, np.int64)

    def divergences(self, active: Ints, shares: Floats, everywhere: bool) -> Floats:
        """Per trial: (points, pieces), for the active pieces or all."""
        pool, is_new = self.pool, not np.array_equal(active, self.active)
        if is_new:
            rows = np.flatnonzero(np.isin(pool.piece_of_row[self.sample.table_rows()], active))
            self.active, self.part = active, self.sample.take(rows, np.bincount(self.sample.unit_of_row[rows]))
        by_piece = np.zeros(len(pool))
        by_piece[active] = pool.stock.experiment.trials * shares / pool.trials[active]
        weights = self.part.columns[WEIGHT] * by_piece[pool.piece_of_row[self.part.table_rows()]]
        density = self.whole.on(self.part.with_columns({WEIGHT: weights}), self.units)
        if is_new:
            self.runs = estimate(density).verdicts.runs
        else:
            smoothing = np.fmax(self.runs.smoothing, 1e-4)
            self.runs = descend(density, self.runs.point, self.units, steps=20, smoothing=smoothing)
        sample = self.sample if everywhere else self.part
        with np.errstate(all="ignore"):
            gaps = sample.columns[_TRUE_LOG_DENSITY] - _log_densities(pool, self.target, sample, self.runs.point)
            # Over simulated rows this has the same mean as the gap itself, and far less variance.
            gaps = gaps if self.is_exact else gaps + np.expm1(np.minimum(-gaps, 5.0))
        cells = sample.unit_of_row * len(pool) + pool.piece_of_row[sample.table_rows()]
        sums = np.bincount(cells, gaps * sample.columns[WEIGHT], len(self.units) * len(pool)).reshape(-1, len(pool))
        each: Floats = sums / pool.trials
        # A piece at which the rival's fit is not valid would force it to change, and so is worth trying.
        finite = np.isfinite(each)
        each = np.where(finite, each, 2 * np.where(finite, each, 0.0).max(axis=1, keepdims=True))
        return each if everywhere else each[:, active]
