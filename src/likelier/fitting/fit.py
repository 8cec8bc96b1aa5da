"""The one way in which every model is fitted: search, refine, judge."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import NOTABLE_ERROR, Density
from likelier.errors import DataError, FitWarning, ModelError, named
from likelier.fitting.apart import with_the_rest_estimated
from likelier.fitting.centring import centring_of, left_remote
from likelier.fitting.fitted import Estimates, Fitted
from likelier.fitting.setup import NO_TRIALS, Setup, density_of
from likelier.fitting.symmetries import with_plain_signs, within_half_a_turn
from likelier.model.function import Function
from likelier.optimize.anneal import anneal
from likelier.optimize.descend import evaluate
from likelier.optimize.optima import SPIKE, ranks
from likelier.optimize.quadratic import spiking
from likelier.optimize.search import Sought
from likelier.optimize.spikes import has_spike_nearby, plain_beside
from likelier.optimize.verdict import BOUNDARY, FAILED, UNBOUNDED, Trouble, Verdicts
from likelier.parallel import run_blocks
from likelier.tables.table import Table

# A block has as many groups as this many nanoseconds evaluate once: about a second's search.
_BLOCK_COST = 2e6
_LARGEST_BLOCK = 4096
# In log-likelihood units. If the verdict's experiments gain this much, an approximation is refined again.
_MOVED = 0.01
# Likewise. Chance alone seldom puts a plain point this far above the best regular maximum.
_OUTDONE = 5.0
# The share of a variance that rounding may account for.
_MOST_ROUNDED = 1e-3
# As a share of its ordinary size, an estimate this close to an infinite prior density has run into it.
_AT_A_POLE = 1e-12


def setup_for(model: str | Function, table: Table, **options: Any) -> Setup:
    if isinstance(model, str):
        return Setup(model, table, **options)
    from likelier.fitting.functions import FunctionSetup

    return FunctionSetup(model, table, **options)


def fit_setup(setup: Setup, start: Mapping[str, float] | None, executor: Any = None) -> Fitted:
    setup, point = setup.starting_at(start)
    density = setup.density
    if not density.trials.all():
        raise DataError(NO_TRIALS)
    if (density.lower > density.upper).any():
        raise DataError(density.why_invalid(0))
    if setup.by:
        size = int(np.clip(_BLOCK_COST / density.cost, 4, _LARGEST_BLOCK))
        alike = density.alike_in_cost()
        blocks = [(some, len(alike) > 1) for units in alike for some in np.split(units, range(size, len(units), size))]
        parts = run_blocks(partial(_estimate_block, setup, point), blocks, "Fitting groups", executor)
        estimates = Estimates.followed_by(*parts)
        estimates = estimates.of(np.argsort(np.hstack(alike))) if len(alike) > 1 else estimates
    else:
        estimates = _estimate_block(setup, point, (np.zeros(1, np.int64), False))
    estimates = within_half_a_turn(density, estimates)
    invalid = estimates.verdicts.value == np.inf
    if invalid.all():
        if setup.search or point is None:
            raise DataError(density.why_invalid(0))
        cause = density.why_invalid(0, np.clip(point, density.lower[:, 0], density.upper[:, 0]))
        advice = "\nGive another start, or leave " + named("search") + " on."
        raise ModelError("The fit cannot begin at " + named("start") + ". " + cause + advice)
    return Fitted(setup, estimates).only(~invalid)


def _estimate_block(setup: Setup, point: Floats | None, block: tuple[Ints, bool]) -> Estimates:
    """The block has some units, and whether they need a density of their own, as their cost differs from others'."""
    (units, is_apart), density = block, setup.density
    start = None if point is None else np.repeat(point[:, None], len(units), axis=1)
    if not is_apart:
        return estimate(density, start=start, how=setup.search, seed=setup.seed, units=units)
    own = density_of(density.likelihood, density.sample.of_units(units), density.table)
    return estimate(own, start=start, how=setup.search, seed=setup.seed).renumbered(units)


def estimate(
    density: Density,
    *,
    start: Floats | None = None,
    how: bool | str = True,
    seed: int = 0,
    units: Ints | None = None,
    doubted: Flags | None = None,
    with_errors: bool = True,
) -> Estimates:
    """`start` is (parameters, units). `how` is True for the search, "anneal" to anneal in it, or False for none.

    `doubted` is as for `Density.approach`.
    """
    units = np.arange(density.units) if units is None else units
    found = _on_centred_predictors(density, start, how, seed, units, doubted, with_errors)
    found = found._replace(verdicts=_at_poles(density, found.verdicts))
    if not with_errors:
        return found
    found = found._replace(verdicts=with_the_rest_estimated(density, found.verdicts)[0])
    if not left_remote(density):
        return found
    # Rounding then makes a narrow valley look level, so only a maximum whose curvature has digits left stands.
    runs, _, _, status, _, covariance = found.verdicts
    drowned = (density.curvature_error * covariance.diagonal(0, 1, 2).T * runs.curvature > _MOST_ROUNDED).any(axis=0)
    lost = (status != UNBOUNDED) & ((status > BOUNDARY) | drowned)
    return _failed(found, lost, Sought.UNCENTRED)


def _at_poles(density: Density, verdicts: Verdicts) -> Verdicts:
    """Towards an infinite prior the value rises so slowly that floating point ends first, as if at a limit."""
    if not density.priors or density.priors.is_bounded:
        return verdicts
    priors, scale = density.priors, density.space.scale[:, verdicts.runs.units]
    is_near = np.abs(verdicts.point - priors.bounds[..., None]) < _AT_A_POLE * scale
    spikes = (is_near & priors.poles[..., None]).any(axis=0) & (verdicts.value < np.inf)
    if verdicts.covariance.size:
        verdicts.covariance[spikes.any(axis=0)] = np.nan
    status = np.where(spikes.any(axis=0), UNBOUNDED, verdicts.status)
    return verdicts._replace(status=status, trouble=np.where(spikes, Trouble.SPIKE, verdicts.trouble))


def _failed(found: Estimates, lanes: Flags, cause: Sought) -> Estimates:
    verdicts = found.verdicts._replace(
        status=np.where(lanes, FAILED, found.verdicts.status), trouble=found.verdicts.trouble * ~lanes
    )
    verdicts.covariance[lanes] = np.nan
    assert found.sought is not None
    return found._replace(verdicts=verdicts, sought=np.where(lanes, cause, 0) | found.sought)


def _on_centred_predictors(
    density: Density,
    start: Floats | None,
    how: bool | str,
    seed: int,
    units: Ints,
    doubted: Flags | None,
    with_errors: bool,
) -> Estimates:
    if (centring := centring_of(density)) is None:
        return _estimate(density, start, how, seed, units, doubted, with_errors)
    inner = None if start is None else centring.inwards.points(start, units)
    centred = _estimate(centring.inwards.density, inner, how, seed, units, doubted, with_errors)
    found = centred._replace(
        verdicts=centring.outwards.verdicts(centred.verdicts), optima=centring.outwards.runs(centred.optima)
    )
    written = evaluate(density.up_to(0), found.verdicts.point, units).value
    value = centred.verdicts.value
    if density.is_approximate:
        value = evaluate(centring.inwards.density.up_to(0), centred.verdicts.point, units).value
    with np.errstate(invalid="ignore"):
        lost = ~(np.abs(written - value) < NOTABLE_ERROR) & (value < np.inf)
    if len(lanes := np.flatnonzero(lost)) == 0:
        return found
    # What is reported must be a point of the model as it was written, though none comes up to the maximum.
    start, doubted = None if start is None else start[:, lanes], None if doubted is None else doubted[:, lanes]
    plain = _estimate(density, start, how, seed, units[lanes], doubted, with_errors)
    short = plain.verdicts.value > centred.verdicts.value[lanes] + NOTABLE_ERROR
    order = np.arange(len(units))
    order[lanes] = len(units) + np.arange(len(lanes))
    return found.followed_by(_failed(plain, short, Sought.OUT_OF_RANGE)).of(order)


def _estimate(
    density: Density,
    start: Floats | None,
    how: bool | str,
    seed: int,
    units: Ints,
    doubted: Flags | None,
    with_errors: bool,
) -> Estimates:
    count, start = (
        len(units),
        None if start is None else np.clip(start, density.lower[:, units], density.upper[:, units]),
    )
    if density.size == 0:
        optima, sought = evaluate(density, np.zeros((0, count)), units), np.full(count, Sought.NOTHING_FREE)
    elif how:
        if start is None and density.priors:
            start = density.priors.centres[:, None].repeat(count, axis=1)
        optima, sought = density.search(units, seed, start, anneal if how == "anneal" else None)
        optima = with_plain_signs(density, optima)
    else:
        assert start is not None
        optima, sought = density.approach(start, units, doubted), np.full(count, Sought.GIVEN_START)
    density, optima = density.refined(optima, count)
    width = len(optima) // count
    verdicts = density.judge(optima[::width], with_errors)
    if density.is_approximate and len(moved := np.flatnonzero(verdicts.runs.value < optima.value[::width] - _MOVED)):
        density, again = density.refined(verdicts.runs[moved], len(moved))
        verdicts = verdicts.replaced(moved, density.judge(again[:: len(again) // len(moved)], with_errors))
    if not how or density.size == 0:
        return Estimates(verdicts, optima, np.zeros(count, bool), sought)
    found = _beside_spikes(density, Estimates(verdicts, optima, np.zeros(count, bool), sought), with_errors)
    if not density.has_spikes and len(spiked := np.flatnonzero(found.verdicts.status == UNBOUNDED)):
        # A run that ends in a spike says nothing of regular maxima, so they are sought again without such runs.
        own = None if start is None else start[:, spiked]
        order = np.arange(count)
        order[spiked] = count + np.arange(len(spiked))
        wary = _estimate(density.with_spikes(), own, how, seed, units[spiked], None, with_errors)
        verdicts = _unless_outdone(density, wary.verdicts, found.verdicts.of(spiked))
        return found.followed_by(wary._replace(verdicts=verdicts, has_spike=verdicts.value < np.inf)).of(order)
    return found


def _beside_spikes(density: Density, found: Estimates, with_errors: bool) -> Estimates:
    """The reader is told of a spike beside the maximum."""
    verdicts, optima, has_spike, _ = found
    width = len(optima) // len(has_spike)
    for _ in range(width - 1 if density.has_spikes else 0):
        # A leader that only the verdict has shown to be a spike makes way for the next.
        has_next = ranks(density, optima[1::width]) < SPIKE
        if len(fell := np.flatnonzero((verdicts.status == UNBOUNDED) & has_next)) == 0:
            break
        places = width * fell[:, None] + np.arange(width)
        optima = optima.replaced(width * fell, verdicts.runs[fell])
        optima = optima.replaced(places.ravel(), optima[np.roll(places, -1, axis=1).ravel()])
        verdicts = verdicts.replaced(fell, density.judge(optima[width * fell], with_errors))
    spikes = spiking(density, optima).any(axis=0).reshape(len(has_spike), -1)
    has_spike = np.asarray(spikes.any(axis=1))
    if density.has_spikes and len(lanes := np.flatnonzero(has_spike)):
        spike = density.judge(optima[spikes.shape[1] * lanes + spikes[lanes].argmax(axis=1)], with_errors)
        verdicts = verdicts.replaced(lanes, _unless_outdone(density, verdicts.of(lanes), spike))
    if density.has_spikes and with_errors and not density.is_approximate:
        # A spike sits on single rows, and outweighs the others soonest where they are few.
        has_spike |= has_spike_nearby(density.subsampled(0) or density, verdicts.runs)
    return found._replace(verdicts=verdicts, optima=optima, has_spike=has_spike)


def _unless_outdone(density: Density, peaks: Verdicts, spikes: Verdicts) -> Verdicts:
    """A maximum stands unless plain points on the way to the spike are far better; a limit, unless they are better."""
    lead = peaks.value - plain_beside(density, spikes.runs, peaks.runs.point).value
    allowed = np.where(peaks.status <= BOUNDARY, np.minimum(_OUTDONE, density.trials[peaks.runs.units] / 3), 0.0)
    lanes = np.flatnonzero((spikes.value < peaks.value) & ((lead > allowed) | (peaks.status == FAILED)))
    return peaks.replaced(lanes, spikes.of(lanes))


def loglik_at(setup: Setup, params: Mapping[str, float]) -> float:
    density, point = setup.density_at(params)
    if ((point < density.lower[:, 0]) | (point > density.upper[:, 0])).any():
        return -np.inf
    loss = density.loss_at(point[:, None], np.zeros(1, np.int64))
    if density.is_approximate and np.isfinite(loss.value[0]) and not loss.error[0] < NOTABLE_ERROR:
        message = (
            f"The log-likelihood has an error of about {loss.error[0]:.1g} from integrating out the random effects."
        )
        warnings.warn(message, FitWarning, stacklevel=3)
    value = (density.loglik_kernel(loss.value) + density.constant())[0]
    return -np.inf if np.isnan(value) else float(value)
