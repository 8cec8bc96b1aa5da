"""Refuses a power that differences between individuals would give, and that would pass for one between groups.

A test allows only for the variation that its models describe. Any other makes the null false in every study, however
alike the populations are. It may come from the true values, which is measured, or from the random effects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError, listing, named, option
from likelier.fitting.inputs import generator
from likelier.graph.expr import Expr, where
from likelier.graph.walk import in_order, symbols
from likelier.model.hierarchy import groupings_of, pooled
from likelier.planning.experiment import Drawn, Experiment
from likelier.planning.participants import Participants
from likelier.planning.plan import Truth
from likelier.planning.pool import resized
from likelier.selection.candidate import Candidate
from likelier.selection.criteria import scores_of
from likelier.selection.nesting import Nesting

# Studies are added until the answer is this many of its errors from the limit, or with the most half as many.
# What that leaves in doubt is a shift of a sixth of the statistic's sd, which gives no power to speak of.
_STUDIES, _SURE = (25, 100, 400), 4.0
# Draws whose mean is that of the true values, to a hundredth of their sd.
_DRAWS = 10_000
# So many people's trials together show any spread that would give power to the square of their number.
_MOST_POOLED = 32
_OWN_DIFFERENCES = (
    "\nIf everyone runs every condition, and a difference of either direction in anyone is what you seek, give "
    + option("within", True)
    + "."
)


def check_true_values(experiment: Experiment, people: int, truth: Truth, executor: Any) -> None:
    """Refuses true values whose spread gives more evidence against the null than their mean does, in such a study.

    For one difference, that is where its sd exceeds its mean. Two groups that are alike have no mean difference at all.
    """
    rng, source = generator(experiment.seed, 4), truth.model
    points = truth.draw(experiment, _DRAWS, rng)[0]
    centre = np.clip(points.mean(axis=1), points.min(axis=1), points.max(axis=1))[:, None]
    if (points == centre).all():
        return
    if not experiment.models[source].valid(experiment.distinct(source), centre)[0]:
        centre = points[:, [np.square((points - centre) / (points.std(axis=1)[:, None] + 1e-300)).sum(axis=0).argmin()]]
    if people > 1:
        # One person with many people's trials shows the same ratio, without the bias of small samples.
        experiment = resized(experiment, round(experiment.trials * min(people, _MOST_POOLED)))
    for count in _STUDIES:
        drawn = truth.draw(experiment, count, rng, in_turn=False)[0]
        batches = experiment.batches(source, np.hstack([drawn, centre.repeat(count, axis=1)]), 4, count)
        varying, alike = np.hsplit(experiment.run(_evidence, batches, "Checking the true values", executor), 2)
        # The strongest rival is the one to beat.
        rival = alike.mean(axis=1).argmin()
        # What the spread adds, less what the mean gives. Beside a bound that seems to be less than nothing.
        excess = varying[rival] - alike[rival] * (1 + (alike[rival].mean() > 0))
        if abs(mean := excess.mean()) > _SURE / (1 + (count == _STUDIES[-1])) * excess.std() / count**0.5:
            if mean < 0:
                return
            raise ModelError(
                "Most of this power would come from the spread of " + named("truth") + ", and not from its mean. "
                "Values that are drawn apart differ by chance, and the models take that for a real effect.\n"
                "To compare groups of people, put them all in the design, fix the groups' true means, and give both "
                'models a random effect: "u[subject] ~ normal(m, s)" in the null and '
                '"u[subject] ~ normal(m[group], s)" in the full model.\n'
                'For a difference of one direction, make it a parameter, as in "m + d*hard", and give it a true value.'
                + ("" if experiment.has_effects else _OWN_DIFFERENCES)
            )


def _evidence(experiment: Experiment, drawn: Drawn, _: object) -> Floats:
    """(rivals, data sets): the full model's gain, less the half that chance gives a parameter. 0 without maxima."""
    scores = scores_of(experiment.fit_each(drawn))
    deviances = scores.by("loglik") + scores.k
    return np.asarray(np.nan_to_num(deviances[:-1] - deviances[-1]) / 2)


def check_effects(rivals: Sequence[Candidate], full: Candidate) -> None:
    """Refuses to look for a difference if the null also denies that individuals differ."""
    sizes = [(frozenset(one.headers), one.size) for rival in rivals for one in groupings_of(rival.structure)]
    lacking = [
        one.name
        for one in groupings_of(full.structure)
        if not any({*one.headers} <= headers and one.size <= size for headers, size in sizes)
    ]
    if lacking:
        _refuse_difference(rivals, full, f"random effects by {listing(lacking)}")
    if _correlations(full) > max(map(_correlations, rivals)):
        _refuse_difference(rivals, full, "correlations of random effects")


def check_nested(null: Candidate, full: Candidate, nesting: Nesting) -> None:
    """Effects that are as many in both models may still stand in different places."""
    if nesting is Nesting.UNKNOWN:
        _refuse_difference([null], full, "random effects, or places for them,")


def _refuse_difference(rivals: Sequence[Candidate], full: Candidate, what: str) -> None:
    if _fixed(full) > max(map(_fixed, rivals)):
        raise ModelError(
            f"The full model has {what} that the null lacks, so it would win by those alone, even if its other "
            "parameters added nothing. Give the null the same random effects. To test the effects themselves, let the "
            "models differ in nothing else."
        )


def _correlations(model: Candidate) -> int:
    return sum(x.has_parameters for together in model.structure.effects for x in together.correlations)


def _fixed(model: Candidate) -> int:
    """How many parameters are left once every effect is at its mean."""
    return len(pooled(model.structure).parameters if model.effects else model.parameters)


def check_labels(people: Participants) -> None:
    """Two groups that are each numbered from 1 look just like one that runs two conditions, with far more power."""
    *rivals, full = people.experiment.models
    used = {header for rival in rivals for header in _used_otherwise(full, rival, people.within)}
    if tested := [x for x in people.within if x in used]:
        raise ModelError(
            f"The models differ in their use of {listing(tested)}, of which a {people.header} has several values, so "
            "each participant would be compared with themselves. If the groups are different people, give each their "
            f"own {people.header}. If they are the same people, give " + option("within", True) + "."
        )


def _used_otherwise(full: Candidate, rival: Candidate, within: Sequence[str]) -> set[str]:
    """The columns that the rival lacks, or that meet a parameter or an effect in a way in which they do not there.

    Once a difference between participants is part of their own values, as in `(u[subject] + d*patient)*t`, the
    columns that those values go on to meet are not what is tested.
    """
    old, headers = {*_nodes(rival)}, {leaf: full.header(leaf) for leaf in full.predictors}
    personal, used = {*full.effects, *(state.symbol for state in full.structure.states)}, dict[Expr, set[str]]()
    for node in _nodes(full):
        used[node] = set().union(*(used[x] for x in node.args))
        if not personal.isdisjoint(node.args):
            personal.add(node)
        if node.has_parameters and node not in old and not (node in personal and used[node].difference(within)):
            used[node] |= {headers[x] for x in symbols(x for x in node.args if not x.has_parameters) if x in headers}
    added = {headers[x] for x in used if x in headers} - {rival.header(x) for x in rival.predictors if x in old}
    return added.union(*used.values())


def _nodes(model: Candidate) -> list[Expr]:
    spreads = (x for together in model.structure.effects for x in (*together.means, *together.sds))
    updates = (x for state in model.structure.states for x in state)
    rows = (where(one.applies, one.family.log_density(one.response), 0) for one in model.scored)
    return in_order([*rows, *spreads, *updates])
