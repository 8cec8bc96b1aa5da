"""The power of a test or of a choice between models, and the size of study that it needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.model_recovery import criterion_name
from likelier.api.models import by_name
from likelier.api.planned import Planned, kind_of
from likelier.api.planning_inputs import Plan, checked_data_sets, checked_folds, checked_share, plan_of
from likelier.errors import ModelError
from likelier.inference.options import MOST_REPLICATES, checked_choice, checked_count
from likelier.planning.power import Point, Study, crossing, nesting_in
from likelier.planning.scores import Criterion
from likelier.planning.truth import Truth, redrawn_note
from likelier.selection.nesting import Nesting
from likelier.selection.ratio import METHODS

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas

_MOST_SIZES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Power(Planned):
    """`table` has the `power` and its Monte Carlo `error` at each number of trials or participants, as `over` says."""

    over: str
    target: float
    n: int
    _subject: str
    _points: Sequence[Point]

    @property
    def size(self) -> int | None:
        """The smallest size in the table whose power reaches the target, or None."""
        return next((point.size for point in self._points if point.power >= self.target), None)

    @property
    def interpolated(self) -> float:
        """Where between two sizes of the table the power passes the target. NaN if it does not."""
        return crossing(self._points, self.target)

    def _tables(self) -> dict[str, pd.DataFrame]:
        import pandas as pd

        return {"table": pd.DataFrame(self._points, columns=[self.over, *Point._fields[1:]]).set_index(self.over)}

    def _numbers(self) -> dict[str, Any]:
        return {"n": self.n, "target": self.target, "size": self.size, "interpolated": self.interpolated}

    def _parts(self) -> list[pd.DataFrame | str]:
        ending = f"None of these sizes reaches a power of {self.target:g}."
        if self.size is not None:
            ending = f"The smallest of these sizes with a power of {self.target:g} is {self.size:,} {self.over}."
            if self.interpolated < 0.95 * self.size - 1:
                ending += f" By interpolation, about {np.ceil(self.interpolated):,.0f} would do."
        return [
            f"Power of {self._subject}, from {self.n:,} simulated studies of each size",
            self.table.round(4),
            ending,
        ]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots.planning import draw_power

        kind_of(kind, "power")
        draw_power(canvas, self.table, self.target, self.size)


def power(
    null: Any,
    full: Any,
    design: Any = None,
    truth: Any = None,
    *,
    trials: int | Iterable[int] | str | None = None,
    participants: int | Iterable[int] | str | None = None,
    target: float = 0.8,
    criterion: Criterion = "lrt",
    alpha: float = 0.05,
    method: str = "auto",
    n: int = 1000,
    cv: int | str | None = None,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Power:
    """How often data from `full` lead to rejecting `null`, at each size of study.

    Parameters
    ----------
    null, full
        Texts or fits. With a criterion, `null` may be several rivals, and none need be a special case of `full`.
    truth
        The true values of `full`, as for `lk.recover`. Each participant draws their own.
    trials, participants
        Sizes to try: the design's trials in all, or participants who each run it and are fitted apart. "auto" searches
        for the size that reaches `target`, as is done for trials if neither is given.
    criterion
        "lrt" for the likelihood-ratio test at the level `alpha`, or as for `lk.recover_models`.
    method
        As for `lk.lrt`: "auto", "chi2" or "bootstrap".
    """
    count, folds, method = (
        checked_data_sets(n),
        checked_folds(criterion, cv, ("lrt",)),
        checked_choice("method", method, METHODS),
    )
    target, alpha = checked_share("target", target, 0.8), checked_share("alpha", alpha, 0.05)
    if trials is not None and participants is not None:
        raise ModelError("Give trials or participants, not both. The design says how many trials a participant has.")
    over = "trials" if participants is None else "participants"
    sizes = _sizes(over, trials if participants is None else participants, count)
    rivals = {"the null" if name == "the model" else name: model for name, model in by_name(null).items()}
    plan = plan_of(rivals | {"the full model": full}, design, weights, seed, executor)
    source = plan.truth(len(rivals), truth, seed)
    subject, notes = f"the choice by {criterion_name(criterion)}", [*plan.notes, *source.notes]
    if criterion == "lrt":
        method, subject = _method_of_test(plan, source, method, seed, notes), f"the likelihood-ratio test at {alpha:g}"
    study = Study(plan.experiment, source, criterion, method, alpha, folds, count, seed, executor)
    if sizes is None:
        points = study.search(over, target)
    else:
        points = list({x.size: x for x in map(getattr(study, f"at_{over}"), sizes)}.values())
    notes += redrawn_note(study.redrawn)
    if failed := sum(point.failed for point in points):
        notes.append(
            f"In {failed:,} data sets some model has no maximum. Each is left out of its study, or if alone is a miss."
        )
    return Power(tuple(notes), over, target, count, subject, points)


def _sizes(option: str, given: Any, count: int) -> list[int] | None:
    if given is None or (isinstance(given, str) and given == "auto"):
        return None
    most = 10**12 if option == "trials" else MOST_REPLICATES // count
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    sizes = [size for size, _ in zip(given if is_several else [given], range(_MOST_SIZES + 1), strict=False)]
    if not 1 <= len(sizes) <= _MOST_SIZES:
        raise ModelError(f'{option} takes from 1 to {_MOST_SIZES} sizes, such as [50, 100, 200], or "auto".')
    return sorted({checked_count(f"A number of {option}", size, 1, most) for size in sizes})


def _method_of_test(plan: Plan, truth: Truth, method: str, seed: int, notes: list[str]) -> str:
    nesting = nesting_in(plan.experiment, truth, seed)
    if method == "auto" and nesting is not Nesting.REGULAR:
        notes.append(
            f"Chi-square is not used, because {nesting.value}. The critical value is simulated from the fitted null."
        )
        return "bootstrap"
    return method
