"""The one way in which every posterior is drawn: find its modes, draw, judge, and go on until the draws will do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, call, message_of, option
from likelier.families.curve import Curve
from likelier.fitting.inputs import generator
from likelier.fitting.setup import NO_TRIALS, Setup
from likelier.language.structure import Structure
from likelier.optimize.objective import Runs
from likelier.optimize.optima import KEPT
from likelier.parallel import run_blocks
from likelier.sampling.blas import one_blas_thread
from likelier.sampling.chains import CHAINS, Chains
from likelier.sampling.diagnostics import mixing
from likelier.sampling.effects import Members, members_of
from likelier.sampling.function import FunctionTarget, with_runs_from_the_prior
from likelier.sampling.hamiltonian import Hamiltonian, Trace, with_sites
from likelier.sampling.importance import enriched, first_proposal, independent_chains
from likelier.sampling.modes import Modes, modes_of, optima_of, unbounded_mass
from likelier.sampling.prior import require_priors
from likelier.sampling.target import Target

STATUSES = ("ok", "unconverged", "divergent", "multimodal", "improper", "failed")
OK, UNCONVERGED, DIVERGENT, MULTIMODAL, IMPROPER, FAILED = range(len(STATUSES))
DRAWS, FEWEST_DRAWS = 4000, 160
# The draws that may amount to one independent one. R-hat may exceed 1 by 10 over those, which is 1.01 by default.
DRAWS_PER_CASE, _RHAT_CASES = 4, 10
HIGHEST_K, MOST_DIVERGED = 0.7, 1e-3
# With more coordinates a mixture takes longer to fit, or to enrich, than Hamiltonian chains take to run.
_MOST_FOR_A_MIXTURE, _MOST_ENRICHED = 16, 9
# Below this efficiency they are quicker too.
_LEAST_EFFICIENCY = 0.04
# A Hamiltonian chain keeps at least one draw in so many, and is given up if the second number would be needed.
_MOST_THINNED, _HOPELESS = 8, 60
# The factor by which chains grow at most in one round, and that beyond their need by which they run on.
_MOST_LONGER, _SPARE = 3, 1.1
# In lengths of the first run. After this much, none begins anew.
_MOST_SPENT = 16
_MIXTURE_ROUNDS, _HAMILTONIAN_ROUNDS = 4, 4
# Draws times coordinates: in one block of units, and in all.
_NUMBERS_AT_ONCE, _MOST_NUMBERS = 500_000, 200_000_000


class Results(NamedTuple):
    """All have the units first. A draw has the parameters, and then the places of the `Members`.

    draws           (…, a draw, chains, draws). NaN where the posterior is improper or has failed.
    mixing          (…, a draw, 3): R-hat, and the effective sample sizes of the bulk and of the tails.
    is_hamiltonian  If not, the chains proposed from a mixture.
    diverged        The share of trajectories that did.
    pareto_k        Of the mixture's weights.
    modes           How many the chains began from.
    log_mass        (…, 2): the log of the evidence and its error, before the prior is cut to the model's joint limits.
    is_unbounded    (…, parameters): those that make the posterior improper.
    """

    status: Ints
    draws: Floats
    mixing: Floats
    is_hamiltonian: Flags
    diverged: Floats
    pareto_k: Floats
    modes: Ints
    log_mass: Floats
    is_unbounded: Flags


@dataclass(frozen=True, eq=False)
class Drawn:
    """The posterior of every unit of the `setup`."""

    setup: Setup
    results: Results

    def __reduce__(self) -> tuple[Any, ...]:
        return Drawn, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def members(self) -> Members:
        return members_of(self.setup.density)

    def of_unit(self, unit: int) -> Drawn:
        """One group's posterior, as that of a table of its rows alone."""
        own = Results(*(x[[unit]] for x in self.results))  # type: ignore[arg-type]
        kept = np.append(np.ones(len(self.setup.names), bool), self.members.table_rows[:, unit] >= 0)
        return Drawn(self.setup.of_unit(unit), own._replace(draws=own.draws[:, kept], mixing=own.mixing[:, kept]))


def for_sampling(setup: Setup) -> Setup:
    """One group's setup takes its density from the whole study's."""
    whole = setup.whole and for_sampling(setup.whole)
    return replace(setup, method="map", integration=None, search=True, is_unconstrained=True, whole=whole)


def _refuse_curves(structure: Structure, headers: Sequence[str]) -> None:
    if not all(isinstance(one.family, Curve) for one in structure.scored):
        return
    one = next(x for x in structure.outline.observations if not x.given)
    taken = {*structure.roles.parameters, *structure.outline.definitions, *headers}
    sd = next(name for i in itertools.count(1) if (name := "sd" + str(i) * (i > 1)) not in taken)
    (text, begin, end), curve = one.place, one.model.place
    raise ModelError(
        "A curve has no likelihood to weigh against the priors. For the normal errors that least squares assumes, "
        f'write "{text[begin : curve.start]}normal({curve.text}, {sd}){text[curve.end : end]}".'
    )


def require_sampleable(setup: Setup, purpose: str = "") -> None:
    """For a `purpose`, the priors must be proper too."""
    density = setup.density if setup.is_text or setup.is_unconstrained else for_sampling(setup).density
    try:
        require_priors(density, purpose)
    except ModelError as error:
        if setup.is_text:
            raise
        advice = "\nGive these lines to from_function as " + option("priors", of="from_function") + '"…".'
        raise ModelError(message_of(error) + advice) from None


def sample_setup(setup: Setup, count: int = DRAWS, executor: Any = None) -> Drawn:
    """`count` draws of each unit, or the next multiple of the chains. The setup's seed serves them too."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < FEWEST_DRAWS:
        raise ModelError(option("draws", count) + f" will not do. Give a whole number from {FEWEST_DRAWS}.")
    if setup.is_text:
        _refuse_curves(setup.structure, setup.table.names)
    setup = for_sampling(setup).starting_at(None)[0]
    density = setup.density
    if not density.trials.all():
        raise DataError(NO_TRIALS)
    if (density.lower > density.upper).any():
        raise DataError(density.why_invalid(0))
    require_sampleable(setup)
    members = members_of(density)
    numbers = count * (size := density.size + len(members.effect))
    if density.size == 0:
        raise ModelError(
            "The model has no parameter to draw. " + call("lk.fit") + " gives its likelihood and any effects."
        )
    if numbers * density.units > _MOST_NUMBERS:
        raise ModelError(
            f"{count:,} draws of {size * density.units:,} parameters and effects are too many. The limit is "
            f"{_MOST_NUMBERS:,} numbers, so ask for fewer with " + option("draws") + "."
        )
    step = max(1, _NUMBERS_AT_ONCE // numbers)
    blocks = np.split(np.arange(density.units), range(step, density.units, step))
    work = partial(_block, setup, members._replace(symbols=(), of_row=members.of_row[:0]), -(-count // CHAINS))
    results = Results(*map(np.concatenate, zip(*run_blocks(work, blocks, "Sampling", executor), strict=True)))
    if (results.status == FAILED).all() and not results.modes.any():
        raise DataError(density.why_invalid(0))
    return Drawn(setup, results)


@one_blas_thread()
def _block(setup: Setup, whole: Members, length: int, units: Ints) -> Results:
    density, count, rng = setup.density.of_units(units), len(units), generator(setup.seed, int(units[0]), 4)
    size, blank = density.size + len(whole.effect), partial(np.full, fill_value=np.nan)
    found = Results(
        status=np.full(count, FAILED),
        draws=blank((count, size, CHAINS, length)),
        mixing=blank((count, size, 3)),
        is_hamiltonian=np.zeros(count, bool),
        diverged=np.zeros(count),
        pareto_k=blank(count),
        modes=np.zeros(count, np.int64),
        log_mass=blank((count, 2)),
        is_unbounded=np.zeros((count, density.size), bool),
    )
    optima = optima_of(density, setup.seed, None if setup.is_text else setup.starting_at(None)[1])
    optima = optima if setup.is_text else with_runs_from_the_prior(density, optima, rng)
    if len(own := np.flatnonzero(optima.value[::KEPT] < np.inf)):
        found.is_unbounded[own] = unbounded_mass(density, optima[KEPT * own]).T
    found.status[found.is_unbounded.any(axis=1)] = IMPROPER
    if len(own := own[found.status[own] != IMPROPER]) == 0:
        return found
    optima = replace(optima[np.isin(optima.units, own)], units=np.arange(len(own)).repeat(KEPT))
    target, modes = prepared(density := density.of_units(own), members_of(density, whole), optima, rng)
    found.modes[own] = np.count_nonzero(modes.shares, axis=1)
    judge = _Judge(target, modes, found, own)
    going = np.arange(len(own))
    if size <= _MOST_FOR_A_MIXTURE and not target.is_rugged:
        going = _by_mixture(judge, length, rng)
    if len(going):
        _by_hamiltonian(judge, going, length, rng)
    found.status[own[modes.is_crowded]] = np.maximum(found.status[own[modes.is_crowded]], MULTIMODAL)
    return found


def prepared(density: Density, members: Members, optima: Runs, rng: np.random.Generator) -> tuple[Target, Modes]:
    """What any sampler needs: a density in coordinates that suit it, and where to begin."""
    target = Target.of(density, members)
    modes = modes_of(density, target.coordinates, optima, rng)
    if not density.has_formula:
        # Nothing tells where a function stops being finite.
        return FunctionTarget.beside(target, density, modes), modes._replace(has_edges=True)
    if density.has_effects:
        target = with_sites(target.with_effects_near(*_effects_at(density, members, modes)), modes, rng)
    return target, modes


def _effects_at(density: Density, members: Members, modes: Modes) -> Floats:
    """(2, units, coordinates): the effects' means at the first mode, and half their sds, which keeps them valid."""
    moments, rows = density.effect_moments(modes.points[:, 0].T)
    effect, group = np.nonzero(~np.isnan(moments[0]))
    found, rows = np.full((2, density.units, density.size + len(members.effect)), np.nan), rows[group]
    found[:, density.sample.unit_of_row[rows], density.size + members.of_row[effect, rows]] = moments[:, effect, group]
    found[1] /= 2
    return found


class _Judge(NamedTuple):
    """Enters the draws of the `target`'s units among the `results`, in which those are the `places`."""

    target: Target
    modes: Modes
    results: Results
    places: Ints

    def __call__(self, units: Ints, chains: Chains) -> Floats:
        """(units, a draw): the factor by which the chains would have to be longer."""
        points, found, own = chains.points, self.results, self.places[units]
        draws = self.target.of_units(units).values(points.reshape(*points.shape[:2], -1)).reshape(points.shape)
        mixed, wanted = mixing(draws), points[0, 0].size / DRAWS_PER_CASE
        with np.errstate(all="ignore"):
            each = np.maximum(wanted / np.minimum(mixed.bulk, mixed.tail), (mixed.rhat - 1) * wanted / _RHAT_CASES)
        # An effect whose sd is fixed at 0 does not vary, and nor does anything in a chain that is stuck.
        each = np.where(np.ptp(points, axis=3).all(axis=2), np.nan_to_num(each, nan=0.0), np.inf)
        needs = each.max(axis=1)
        # Pareto's k knows no scale. A tail whose largest weight is worth less than one independent draw hides little.
        is_heavy = (chains.pareto_k > HIGHEST_K) & (chains.largest * wanted > 1)
        status = np.where((needs > 1) | is_heavy, UNCONVERGED, OK)
        status[(needs > DRAWS_PER_CASE) & (found.modes[own] > 1)] = MULTIMODAL
        status[(chains.diverged > MOST_DIVERGED) & (status < DIVERGENT)] = DIVERGENT
        found.status[own], found.draws[own], found.mixing[own] = status, draws, np.stack(mixed, axis=2)
        found.is_hamiltonian[own], found.log_mass[own] = np.isnan(chains.pareto_k), chains.evidence
        found.diverged[own], found.pareto_k[own] = chains.diverged, chains.pareto_k
        return each

    def is_open(self, units: Ints) -> Flags:
        return np.asarray(self.results.status[self.places[units]] != OK)


def _by_mixture(judge: _Judge, length: int, rng: np.random.Generator) -> Ints:
    """Gives the units that it could not serve."""
    every = units = np.arange(judge.target.units)
    proposal, efficiency = first_proposal(judge.target, judge.modes.shares, judge.modes.draws, judge.modes.prior, rng)
    rounds = _MIXTURE_ROUNDS if judge.target.size <= _MOST_ENRICHED else 1
    for turn in range(rounds):
        # Units that need about as much are drawn together.
        powers = np.ceil(np.log2(1.5 * 2**turn / np.maximum(efficiency, _LEAST_EFFICIENCY))).astype(int)
        for power in np.unique(powers[efficiency > _LEAST_EFFICIENCY]).tolist():
            own = np.flatnonzero((powers == power) & (efficiency > _LEAST_EFFICIENCY))
            target, mixture = judge.target.of_units(units[own]), proposal.of_units(own).guarded()
            judge(units[own], independent_chains(target, mixture, length, 2**power, rng))
        own = np.flatnonzero(judge.is_open(units) & ((turn == 0) | (efficiency > _LEAST_EFFICIENCY)))
        if turn == rounds - 1 or len(units := units[own]) == 0:
            break
        proposal, efficiency = enriched(judge.target.of_units(units), proposal.of_units(own), rng)
    return every[judge.is_open(every)]


def _by_hamiltonian(judge: _Judge, units: Ints, length: int, rng: np.random.Generator) -> None:
    """Chains that fall a little short run on. Other draws that will not do serve as a longer warm-up."""
    sampler, thinning = Hamiltonian(judge.target.of_units(units), judge.modes.of_units(units), rng), 1
    (chains, trace), turn, spent = sampler.chains(length, thinning), 0, 1
    while True:
        needs = judge(units, chains)
        # One group's effects may have stuck in a mode that its proposals now learn of.
        is_hopeless = (turn > 0) & (thinning * needs[:, : judge.target.parameters].max(axis=1) > _HOPELESS)
        if len(going := np.flatnonzero(judge.is_open(units) & ~is_hopeless)) == 0:
            return
        need, is_divergent = needs[going].max(), chains.diverged[going] > MOST_DIVERGED
        sampler, units, trace = sampler.of_units(going), units[going], Trace(*(x[going] for x in trace))
        if need <= _MOST_LONGER and not is_divergent.any() and _SPARE * need * thinning <= _MOST_THINNED:
            # A need is rough, and to judge again costs little.
            before, thinning = thinning, math.ceil(min(_SPARE * need, 2) * thinning)
            (chains, trace), spent = sampler.continued(trace, before, thinning), spent + thinning - before
            continue
        if (turn := turn + 1) == _HAMILTONIAN_ROUNDS or spent >= _MOST_SPENT:
            return
        sampler.learn_from(trace, is_slow=True)
        sampler.aim = np.where(is_divergent, 1 - (1 - sampler.aim) / 4, sampler.aim)
        sampler.steps = sampler.steps * np.where(is_divergent, 0.6, 1.0)
        thinning = min(math.ceil(thinning * np.clip(1.5 * need, 1, _MOST_LONGER)), _MOST_THINNED)
        (chains, trace), spent = sampler.chains(length, thinning), spent + thinning
