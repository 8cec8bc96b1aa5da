"""Leave-one-out prediction from one posterior, by Pareto-smoothed importance sampling (Vehtari et al. 2017, 2024).

Dividing the posterior by a case's likelihood gives the posterior without it. A row's likelihood is given the drawn
effects, the state that the actual rows before it led to, and what all other rows say of hidden variables.
A cluster's has its own effects integrated out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.graph.expr import BY_ROW, ONE, Expr, symbol
from likelier.graph.scan import State, changed
from likelier.graph.walk import substitute, symbols
from likelier.model.likelihood import WEIGHT, Likelihood, all_resting
from likelier.parallel import pulse, run_blocks
from likelier.sampling.chains import log_mean
from likelier.sampling.diagnostics import pareto_tail, tail_length
from likelier.sampling.rows import lookups_of
from likelier.sampling.sampler import HIGHEST_K, IMPROPER, Drawn
from likelier.sampling.target import as_one_model
from likelier.selection.cross_validation import error_of_sum

_PURPOSE = "Leaving one out"
# Rows times draws in one evaluation, and cases times draws in one smoothing.
_NUMBERS_AT_ONCE = 2**18
# An integral for each group and draw costs hundreds of times what a row does, and these draws are nearly independent.
MOST_INTEGRATED = 1000
# Weights that differ by less have no tail.
_LEVEL = 1e-9


class Loo(NamedTuple):
    """By case, in the order of the scored rows. NaN in a unit without draws.

    elpd      The log of the predictive density, given the unit's other cases.
    p_loo     How far that falls short of the density given all of them. The sum is an effective number of parameters.
    pareto_k  Above `highest_k`, the case moves the posterior too far for its `elpd` to be trusted.
    times     What it counts as: a weighted row is that many cases.
    group     Its group of `by`, or 0.
    row       Its first row in the table.
    """

    elpd: Floats
    p_loo: Floats
    pareto_k: Floats
    highest_k: Floats
    times: Floats
    group: Ints
    row: Ints

    @property
    def value(self) -> float:
        return float(self.elpd @ self.times)

    @property
    def error(self) -> float:
        """The standard error of the `value`, from the spread of the cases."""
        return float(error_of_sum(self.elpd, self.times))

    @property
    def bad(self) -> Ints:
        return np.flatnonzero(self.pareto_k > self.highest_k)


def cases_of(density: Density, cluster: str | None) -> tuple[Ints, Ints]:
    """For each row its case, or -1 if it is not scored; and each case's first row. Models of the same data agree."""
    density.check_held_out(cluster)
    if cluster is None:
        density.whole_weights(_PURPOSE)
    keys = np.arange(len(density.sample)) if cluster is None else density.cases(cluster).of_row
    _, first, which = np.unique(keys[density.scored], return_index=True, return_inverse=True)
    of_row = np.full(len(keys), -1)
    of_row[density.scored] = np.argsort(np.argsort(first))[which]
    return of_row, density.scored[np.sort(first)]


def loo_of(drawn: Drawn, cluster: str | None = None, executor: Any = None) -> Loo:
    """Over the scored rows, or over the levels of the column `cluster`."""
    density = drawn.setup.density
    sample, (case_of_row, first) = density.sample, cases_of(density, cluster)
    draws = drawn.results.draws.reshape(*drawn.results.draws.shape[:2], math.prod(drawn.results.draws.shape[2:]))
    if is_integrated := cluster is not None and density.has_effects:
        draws = draws[:, : density.size, :: -(-draws.shape[2] // MOST_INTEGRATED)]
    # Rows that must be evaluated together.
    bundle = density.cases(cluster).of_row if cluster is not None or density.states else np.arange(len(sample))
    rows = np.flatnonzero(drawn.results.status[sample.unit_of_row] < IMPROPER)
    rows = rows[np.argsort(bundle[rows], kind="stable")]
    begins = np.flatnonzero(np.diff(bundle[rows], prepend=-1))
    cuts = begins[np.unique(begins * draws.shape[2] // _NUMBERS_AT_ONCE, return_index=True)[1]]
    weights = np.ones(len(sample)) if cluster is None else density.weights
    by_rows = partial(_conditional, by_row=cluster is None)
    work = partial(
        _block, drawn, draws, _integrated if is_integrated or not drawn.setup.is_text else by_rows, case_of_row, weights
    )
    found = np.full((3, len(first)), np.nan)
    for cases, values in run_blocks(work, np.split(rows, cuts)[1:], _PURPOSE, executor):
        found[:, cases] = values
    # With fewer draws, a lighter tail is already too heavy.
    highest = np.full(len(first), min(HIGHEST_K, 1 - 1 / math.log10(draws.shape[2])))
    times = density.weights[first] if cluster is None else np.ones(len(first))
    group = drawn.setup.groups.fitted[sample.unit_of_row[first]]
    return Loo(found[0], found[1], found[2], highest, times, group, sample.table_rows(first))


def _block(
    drawn: Drawn,
    draws: Floats,
    way: Callable[..., Callable[[Floats], Floats]],
    case_of_row: Ints,
    weights: Floats,
    rows: Ints,
) -> tuple[Ints, Floats]:
    """The cases of these rows, and their results. A case is a sum of its rows with the `weights`."""
    evaluate = way(drawn, rows)
    scored = np.flatnonzero(case_of_row[rows] >= 0)
    scored = scored[np.argsort(case_of_row[rows[scored]], kind="stable")]
    cases, begins = np.unique(case_of_row[rows[scored]], return_index=True)
    found, count = np.empty((3, len(cases))), draws.shape[2]
    # One long sequence can have more cases than fit at once, and is then walked again for each lot.
    lot, step = max(1, 32 * _NUMBERS_AT_ONCE // count), max(1, _NUMBERS_AT_ONCE // len(rows))
    for begin in range(0, len(cases), lot):
        own, logs = slice(begin, begin + lot), list[Floats]()
        for first in range(0, count, step):
            each = evaluate(draws[..., first : first + step])[:, scored] * weights[rows[scored]]
            logs.append(np.add.reduceat(each, begins, axis=1)[:, own].T.copy())
            pulse()
        parts = np.array_split(np.hstack(logs), -(-len(logs[0]) * count // _NUMBERS_AT_ONCE))
        found[:, own] = np.hstack([smoothed(part) for part in parts if len(part)])
    return cases, found


@lru_cache(maxsize=64)
def _in_columns(
    likelihood: Likelihood, effects: tuple[Expr, ...], by_row: bool
) -> tuple[Expr, list[State], dict[Expr, Expr]]:
    """A row's log density and the states, with a column for each parameter, lookup and effect that they read."""
    nodes = (*likelihood.parameters, *effects, *lookups_of(likelihood)[0])
    columns = {node: symbol(f"drawn value {i}", BY_ROW, node.range) for i, node in enumerate(nodes)}
    root, states = likelihood.constant - likelihood.loss, likelihood.states
    if by_row and (hidden := likelihood.structure.hidden):
        root, states = (
            root + hidden.hindsight,
            [*all_resting(likelihood.structure.states, likelihood.blanks), *hidden.backward],
        )
    (root,) = substitute([root], {**columns, WEIGHT: ONE})
    states = changed(states, lambda roots: substitute(roots, columns))
    read = {*symbols([root, *(x for state in states for x in state)])}
    return root, [*states], {node: leaf for node, leaf in columns.items() if leaf in read}


def _conditional(drawn: Drawn, rows: Ints, by_row: bool) -> Callable[[Floats], Floats]:
    """From some draws, (units, a draw, draws), to the log densities of one copy of these rows, (draws, rows)."""
    density, members = drawn.setup.density, drawn.members
    likelihood, sample = as_one_model(density.likelihood)[0], density.sample.take(rows, np.array([len(rows)]))
    root, states, columns = _in_columns(likelihood, members.symbols, by_row)
    units, position = density.sample.unit_of_row[rows], {leaf: i for i, leaf in enumerate(likelihood.parameters)}
    places: dict[Expr, Any] = position | dict(zip(members.symbols, density.size + members.of_row[:, rows], strict=True))
    fixed = dict[Expr, Floats]()
    for node in columns.keys() - places.keys():
        level = np.nan_to_num(sample.column(node.args[0]), nan=-1).astype(int)
        places[node] = np.array([*(position.get(x, -1) for x in node.args[1:]), -1])[level]
        fixed[node] = np.array([*(x.low for x in node.args[1:]), np.nan])[level]

    def evaluate(draws: Floats) -> Floats:
        values = {node: draws[units, places[node]].T for node in columns}
        values |= {node: np.where(places[node] < 0, x, values[node]) for node, x in fixed.items()}
        copies = sample.of_units(np.zeros(draws.shape[2], np.int64))
        copies = copies.with_columns({columns[node]: x.ravel() for node, x in values.items()})
        return copies.values([root], {}, states).reshape(-1, len(rows))

    return evaluate


def _integrated(drawn: Drawn, rows: Ints) -> Callable[[Floats], Floats]:
    """As `_conditional`, but by the density itself: a group's rows share out its marginal likelihood."""
    density, order = drawn.setup.density, np.argsort(rows)
    units, counts = np.unique(density.sample.unit_of_row[rows], return_counts=True)
    sample = density.sample.take(rows[order], counts)

    def evaluate(draws: Floats) -> Floats:
        own = np.tile(np.arange(len(units)), draws.shape[2])
        copies = density.on(sample.of_units(own), units[own])
        points = draws[units].transpose(1, 2, 0).reshape(density.size, len(own))
        return copies.log_densities(copies.parameter_values(points)).reshape(-1, len(rows))[:, np.argsort(order)]

    return evaluate


@np.errstate(all="ignore")
def smoothed(logs: Floats) -> Floats:
    """From log-likelihoods, (cases, draws): each case's `elpd`, `p_loo` and `pareto_k`."""
    length = tail_length(logs.shape[1])
    # In the order of their weights, of which the largest is 1.
    logs = -np.sort(-logs, axis=1)
    weights = np.exp(logs[:, -1:] - logs)
    cutoff = weights[:, [-length - 1]]
    shape, scale = (x[:, None] for x in pareto_tail(weights[:, -length:] - cutoff))
    quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(length) + 0.5) / length)) / shape
    is_level = cutoff > 1 - _LEVEL
    is_fitted = np.isfinite(quantiles).all(axis=1, keepdims=True) & ~is_level
    log_weights = logs[:, -1:] - logs
    log_weights[:, -length:] = np.where(is_fitted, np.log(np.minimum(cutoff + quantiles, 1)), log_weights[:, -length:])
    elpd = log_mean(log_weights + logs) - log_mean(log_weights)
    return np.array(
        [elpd, log_mean(logs) - elpd, np.where(is_fitted, shape, np.where(is_level, -np.inf, np.inf))[:, 0]]
    )
