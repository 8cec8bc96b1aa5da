"""Choosing a design: for precise estimates, or to tell models apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.api.model_recovery import criterion_name, recovery_on
from likelier.api.models import by_name
from likelier.api.planned import Planned, kind_of
from likelier.api.planning_inputs import Plan, checked_data_sets, checked_folds, plan_of
from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.fitting.inputs import generator
from likelier.inference.options import checked_count
from likelier.inference.quantities import Quantity, parse_quantity
from likelier.planning.design import Chosen, best_design, shares_of, where_valid
from likelier.planning.experiment import Experiment
from likelier.planning.goals import Discrimination, Precision
from likelier.planning.layout import conditions_of, design_table
from likelier.planning.pool import Pool, axes_of, stock_of
from likelier.planning.scores import Criterion
from likelier.planning.sizing import resized
from likelier.planning.truth import Truth

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas

# True values that the goal is averaged over; fewer where each needs whole sequences to be simulated.
_POINTS, _POINTS_OF_LEARNERS = 128, 32


class _Gain(NamedTuple):
    """`none` is the value of no gain."""

    none: float
    value: float
    error: float
    sentence: str
    columns: dict[str, Sequence[float]]


@dataclass(frozen=True, eq=False, repr=False)
class OptimalDesign(Planned):
    """`table` is the design, ready for `lk.simulate` or the other planning calls.

    For one model, `gain` is how many times as many trials the given design would need for the same precision. For
    several, it is the rise in the share of correct choices. `error` is its Monte Carlo error.
    """

    gain: float
    error: float
    _sentence: str
    _design: pd.DataFrame
    _comparison: pd.DataFrame
    _conditions: pd.DataFrame

    @property
    def comparison(self) -> pd.DataFrame:
        """The given design and the optimised one, measured at true values that the search did not use."""
        return self._comparison.copy()

    @property
    def conditions(self) -> pd.DataFrame:
        """The distinct conditions of both designs, with the trials that each design gives them."""
        return self._conditions.copy()

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self._design, "comparison": self._comparison, "conditions": self._conditions}

    def _numbers(self) -> dict[str, Any]:
        return {"gain": self.gain, "error": self.error}

    def _parts(self) -> list[pd.DataFrame | str]:
        chosen = self._conditions[self._conditions.iloc[:, -1] > 0]
        shown = chosen.iloc[:, :-2].assign(**{"trials ": chosen.iloc[:, -1]})
        return ["Optimised design", shown.to_string(index=False, max_rows=60), self._comparison, self._sentence]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots.planning import draw_conditions

        kind_of(kind, "trials")
        draw_conditions(canvas, self._conditions)


def optimize_design(
    models: Any,
    design: Any = None,
    truth: Any = None,
    *,
    vary: Mapping[str, Any] | None = None,
    quantity: str | None = None,
    trials: int | None = None,
    criterion: Criterion = "aic",
    n: int = 2000,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> OptimalDesign:
    """Choose predictor values and share out the trials: for one model's estimates, or to tell several apart.

    Parameters
    ----------
    design
        Your own design, which gives the number of trials and the other columns, and against which the gain is measured.
    truth
        Plausible values, as for `lk.recover` and `lk.recover_models`. The goal is averaged over them.
    vary
        By column, a range `(low, high)` or a list of values. Without it, only the trials are shared out anew.
    quantity
        For one model, an expression such as "log(2)/w2" to estimate best. By default all parameters are (D-optimal).
    trials
        The number of trials in all, if not the design's own.
    criterion, n
        For several models, how the gain is measured: by this criterion, on `n` fresh data sets from each.
    """
    count, _ = checked_data_sets(n), checked_folds(criterion, None)
    plan = plan_of(by_name(models), design, weights, seed, executor)
    if quantity is not None and len(plan.names) > 1:
        raise ModelError("quantity is for the estimates of one model. With several, the design tells them apart.")
    truths, given = plan.truths(truth, seed), plan.experiment
    given.blocks(0, 1)
    own = given if trials is None else resized(given, checked_count("trials", trials, 1, 10**12))
    stock, rng = stock_of(own, axes_of(own, vary or {})), generator(seed)
    own = stock.experiment
    truths = [replace(one, candidate=model) for one, model in zip(truths, own.models, strict=True)]
    points = _points(own, truths, rng)
    whole = stock.grid(21 if own.has_states else 201 if len(truths) == 1 else 61)
    grid, notes = where_valid(whole, points), [*plan.notes, *(note for x in truths for note in x.notes)]
    if len(grid) < len(whole):
        share = 100 * (1 - len(grid) / len(whole))
        notes.append(
            f"{share:.2g}% of the conditions were left out, as a model is not valid there at some true values."
        )
    if len(truths) == 1:
        goal = partial(_precision, _quantity(own, points[0], quantity, seed), seed)
        if not (first := goal(points[0], grid)).is_identified(*shares_of(grid, np.ones(len(grid)))):
            raise ModelError("No design among these conditions can identify the model. Vary more, or fix a parameter.")
        chosen = best_design(
            grid, lambda pool: first if pool is grid else goal(points[0], pool), points, 2 * (not own.has_states)
        )
    else:
        chosen = best_design(grid, partial(Discrimination, truths=points, rng=rng), points, 0)
    best = chosen.pool.design(chosen.counts)
    if len(truths) == 1:
        fresh = partial(_precision, goal.args[0], seed + 1, _points(best, truths, rng, 8)[0])
        gain = _gain_in_precision(fresh, own, chosen, quantity)
    else:
        gain = _gain_in_choice(plan, (own, best), truths, count, criterion, seed, executor, notes)
    return _result(own, best, [axis.header for axis in stock.axes], gain, given, notes)


def _points(experiment: Experiment, truths: Sequence[Truth], rng: np.random.Generator, least: int = 1) -> list[Floats]:
    """Repeats of a fixed truth, to make `least` points, show the error of an information that is simulated."""
    most = _POINTS_OF_LEARNERS if experiment.has_states else _POINTS
    count = min(most, max(most if truth.is_random else truth.rows for truth in truths))
    count *= -(-least // count)
    return [truth.draw(experiment.distinct(model), count, rng)[0] for model, truth in enumerate(truths)]


def _quantity(experiment: Experiment, points: Floats, text: str | None, seed: int) -> Quantity | None:
    if not experiment.models[0].structure.parameters:
        raise ModelError("The model has no parameter to estimate.")
    if text is None:
        return None
    return parse_quantity(experiment.fit(0, experiment.draw(0, points[:, :1], generator(seed)), seed), text)


def _precision(quantity: Quantity | None, seed: int, points: Floats, pool: Pool) -> Precision:
    gradients = None
    if quantity is not None:
        gradients = np.zeros(points.shape)
        gradients[: len(quantity.parameters)] = quantity.gradient(points[: len(quantity.parameters)])
        if not (np.isfinite(gradients).all() and gradients.any(axis=0).all()):
            raise ModelError("The quantity has no slope, or no finite one, at some of the true values. Give others.")
    return Precision(pool, points, gradients, generator(seed, 1))


def _gain_in_precision(goal_on: Any, own: Experiment, chosen: Chosen, quantity: str | None) -> _Gain:
    stock = stock_of(own)
    logs: list[Floats] = []
    used = np.flatnonzero(chosen.counts)
    for pool, counts in ((stock.as_given(), stock.copies), (chosen.pool[used], chosen.counts[used])):
        goal, shares = goal_on(pool), shares_of(pool, counts)
        if not goal.is_identified(*shares) and logs:
            raise ModelError(f"{own.trials:,.0f} trials are too few to identify the model. Give more.")
        logs.append(
            goal.log_precisions(*shares) + np.log(own.trials) if goal.is_identified(*shares) else np.full(1, -np.inf)
        )
    rises = logs[1] - logs[0]
    gain = float(np.exp(rises.mean()))
    error = gain * float(rises.std(ddof=1)) / len(rises) ** 0.5 if len(rises) > 1 and gain < np.inf else 0.0
    subject = "the parameters" if quantity is None else quantity
    sentence = f"To estimate {subject} as precisely, the given design would need {gain:.3g} times as many trials."
    sentence = sentence if gain < np.inf else "The given design cannot identify the model at all."
    return _Gain(1.0, gain, error, sentence, {"se": [float(np.exp(-x.mean() / 2)) for x in logs]})


def _gain_in_choice(
    plan: Plan,
    designs: Sequence[Experiment],
    truths: Sequence[Truth],
    count: int,
    criterion: Criterion,
    seed: int,
    executor: Any,
    notes: list[str],
) -> _Gain:
    correct, errors = [], []
    for number, design in enumerate(designs):
        found = recovery_on(
            plan._replace(experiment=design),
            truths,
            count,
            criterion,
            None,
            2 * seed + number + 1,
            executor,
            np.zeros(0),
        )
        correct.append(found.accuracy)
        errors.append(float(np.linalg.norm(found.errors.to_numpy().diagonal())) / len(truths))
        notes += [f"In the {('given', 'optimised')[number]} design: {x}" for x in found.notes if x not in notes]
    sentence = (
        f"In fresh simulations, {criterion_name(criterion)} chooses the true model in {100 * correct[1]:.1f}% of the "
        f"data sets, against {100 * correct[0]:.1f}% with the given design."
    )
    return _Gain(
        0.0, correct[1] - correct[0], float(np.linalg.norm(errors)), sentence, {"correct": correct, "error": errors}
    )


def _result(
    own: Experiment, best: Experiment, varied: list[str], gain: _Gain, given: Experiment, notes: list[str]
) -> OptimalDesign:
    import pandas as pd

    if gain.value - gain.none <= 2 * gain.error:
        notes.append("The gain is no more than twice its error, so the new design is not shown to be better.")
    index = pd.Index(["given", "optimised"], name="design")
    comparison = pd.DataFrame({"trials": [round(own.trials), round(best.trials)], **gain.columns}, index)
    table = design_table(best, keep_weights=given.weights is not None)
    return OptimalDesign(
        tuple(notes), gain.value, gain.error, gain.sentence, table, comparison, conditions_of(own, best, varied)
    )
