"""Planning a study: how flexible models are, what a design recovers, its power, and a better design."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from likelier.api.inference import Bootstrap
from likelier.api.models import by_name
from likelier.api.planned import Complexity, ModelRecovery, OptimalDesign, Power, Recovery
from likelier.api.results import Fit, Fits
from likelier.errors import DataError, ModelError, call, listing, named, option
from likelier.fitting.inputs import checked_seed
from likelier.inference.options import MOST_REPLICATES, checked_choice, checked_count, checked_level
from likelier.parallel import check_executor
from likelier.planning.plan import Plan, plan_of
from likelier.planning.recovery import check_choice, contest, observed_logliks, recover_parameters
from likelier.report import planning as report
from likelier.report.text import warn
from likelier.selection.complexity import PRECISION, least_trials, penalty_notes
from likelier.selection.criteria import Criterion
from likelier.tables import as_table

_MOST_DATA_SETS, _MOST_SIZES, _MOST_TRIALS = 1_000_000, 200, 10**12


def complexity(
    model: Any,
    design: Any = None,
    weights: str | None = None,
    *,
    precision: float = PRECISION,
    seed: int = 0,
    executor: Any = None,
) -> Complexity:
    """The minimum description length penalty of a model, over all that its bounds and restrictions allow.

    Parameters
    ----------
    model
        A model's text or its fit; or several, in a list or by name.
    design
        A table of the predictors and the numbers of trials. By default a fit's own.
    weights
        The name of a column of frequencies.
    precision
        The Monte Carlo error to aim for.
    """
    precision = checked_level(precision, "precision", PRECISION)
    plan = _plan(by_name(model), design, weights, seed, executor)
    penalties = plan.experiment.penalties(executor, precision)
    warn(notes := penalty_notes(penalties, precision))
    return Complexity(partial(report.complexity, penalties, [*plan.notes, *notes]), penalties, least_trials(penalties))


def recover(
    model: Any,
    design: Any = None,
    truth: Any = None,
    *,
    n: int = 1000,
    method: str | Sequence[str] | None = None,
    intervals: str | None = "profile",
    level: float = 0.95,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Recovery:
    """Simulate `n` data sets at known values, fit each, and compare the estimates with the truth.

    Parameters
    ----------
    model
        A model's text, or its fit, which then also gives the design and the truth.
    design
        A table of the predictors and the numbers of trials, or a number of rows.
    truth
        By parameter a number, a range `(low, high)`, a list or a SciPy distribution. Or a table, a fit or a bootstrap.
    method
        "mle", "lse", "reml" or "map"; or several in a list, which are then given the same data sets. By default a
        fit's own, or "map" if the text has a prior.
    intervals, level
        The intervals whose coverage is measured: "profile", "wald", or None.
    """
    count, level = _data_sets(n), checked_level(level, "level", 0.95)
    intervals = None if intervals is None else checked_choice("intervals", intervals, ("profile", "wald"))
    if len(texts := by_name(model)) > 1:
        raise ModelError(
            "recover takes one model. To see whether several can be told apart, use " + call("lk.recover_models") + "."
        )
    plan = _plan(texts, design, weights, seed, executor, may_use_priors=True)
    own = plan.method(0)
    own = "lse" if plan.experiment.models[0].is_curve else own or "mle"
    given: Any = method if isinstance(method, list | tuple) and method else [method or own]
    methods = [checked_choice("method", x, ("mle", "lse", "reml", "map")) for x in given]
    plan.notes.extend(() if "map" in methods else _ignored_priors(plan))
    found, effects, notes = recover_parameters(plan, _unwrapped(truth), count, methods, intervals, level)
    trials, has_intervals = plan.experiment.trials, intervals is not None
    return Recovery(partial(report.recovery, found, effects, trials, has_intervals, notes), found, count, trials)


def recover_models(
    models: Any,
    design: Any = None,
    truth: Any = None,
    *,
    n: int = 1000,
    criterion: Criterion = "aic",
    cv: int | str | None = None,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> ModelRecovery:
    """Simulate `n` data sets from each model, fit every model to each, and count which is chosen.

    Parameters
    ----------
    models
        Texts or fits, in a list or by name; or a comparison. Fits also give the design and the truth.
    truth
        As for `lk.recover`: one for each model by its name, or values by parameter that all share.
    criterion
        "aic", "aicc", "bic", "fia", "cv", "loglik", or a function of arrays (loglik, k, N) whose least value wins.
    cv
        For "cv", a number of folds or "loo".
    """
    count, folds = _data_sets(n), _folds(criterion, cv)
    if len(texts := by_name(models)) < 2:
        raise ModelError('recover_models needs two models or more, such as {"power": text1, "exponential": text2}.')
    plan = _plan(texts, design, weights, seed, executor)
    found = contest(plan, plan.truths(_unwrapped(truth)), count, criterion, folds)
    return ModelRecovery._of(found, observed_logliks(plan))


def power(
    null: Any,
    full: Any,
    design: Any = None,
    truth: Any = None,
    *,
    trials: int | Iterable[int] | str | None = None,
    participants: int | Iterable[int] | str | None = None,
    subject: str | None = None,
    within: bool = False,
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
        The true values of `full`, as for `lk.recover`. Without random effects, each participant draws their own.
    trials, participants
        Sizes to try: the design's trials in all, or participants who each run it and are fitted apart. "auto" searches
        for the size that reaches `target`, as is done for trials if neither is given.
        With random effects the design holds all participants, and grows or shrinks with its groups' shares kept. Trials
        are then for each participant, one number may be given beside the sizes to try, and by default participants
        are searched for.
    subject
        With random effects by several columns, the one that holds the participants.
    within
        Says that every participant runs all the conditions that `full` tells apart. Without it, a power is refused if
        it would be far too high for groups of different people.
    criterion
        "lrt" for the likelihood-ratio test at the level `alpha`, or as for `lk.recover_models`.
    method
        As for `lk.lrt`: "auto", "chi2" or "bootstrap".
    """
    from likelier.planning.power import PowerAnalysis
    from likelier.selection.ratio import METHODS

    count, folds, method = _data_sets(n), _folds(criterion, cv, "lrt"), checked_choice("power.method", method, METHODS)
    target, alpha = checked_level(target, "target", 0.8), checked_level(alpha, "alpha", 0.05)
    given = {"participants": participants, "trials": trials}
    sizes = {over: _sizes(over, x, count) for over, x in given.items() if x is not None}
    rivals = {"the null" if name == "the model" else name: model for name, model in by_name(null).items()}
    plan = _plan(rivals | {"the full model": full}, design, weights, seed, executor)
    over, other = _varied(sizes, plan.experiment.has_effects)
    analysis = PowerAnalysis(plan, _unwrapped(truth), criterion, method, alpha, folds, count, subject, within)
    curve = analysis.curve(over, sizes.get(over), other, target)
    return Power(partial(report.power, curve, criterion, alpha), over, count, target, curve.size, curve.interpolated)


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
    from likelier.planning.design import optimise

    check_choice(criterion, has_folds=False)
    count, trials = _data_sets(n), None if trials is None else checked_count("trials", trials, 1, _MOST_TRIALS)
    plan = _plan(by_name(models), design, weights, seed, executor)
    if quantity is not None and len(plan.fits) > 1:
        raise ModelError(
            named("quantity") + " is for the estimates of one model. With several, the design tells them apart."
        )
    found = optimise(plan, _unwrapped(truth), vary or {}, quantity, trials, criterion, count)
    summarise = partial(report.design, found, quantity, criterion, keep_weights=plan.experiment.weights is not None)
    return OptimalDesign(summarise, found.gain, found.error)


def _plan(
    models: Mapping[str, Any], design: Any, weights: str | None, seed: int, executor: Any, may_use_priors: bool = False
) -> Plan:
    check_executor(executor)
    if weights is not None and not isinstance(weights, str):
        raise ModelError("weights is the name of a column, such as " + option("weights", "count") + ".")
    if isinstance(design, int | np.integer):
        design = {"row": np.arange(checked_count("The design's number of rows", int(design), 1, 10**7)) + 1}
    if (table := None if design is None else as_table(design)) is not None and len(table) == 0:
        raise DataError("The design has no rows.")
    plan = plan_of(_unwrapped(models), table, weights, checked_seed(seed), executor)
    plan.notes.extend(() if may_use_priors else _ignored_priors(plan))
    return plan


def _ignored_priors(plan: Plan) -> list[str]:
    names = [name for position, name in enumerate(plan.experiment.names) if plan.method(position) == "map"]
    return [f"The priors of {listing(names)} play no part here: this is for fits without them."] * bool(names)


def _unwrapped(given: Any) -> Any:
    """With a fit's estimates, or a bootstrap's table, in place of the result."""
    if isinstance(given, Fit | Fits | Bootstrap):
        return given.samples if isinstance(given, Bootstrap) else given._fitted
    return {key: _unwrapped(value) for key, value in given.items()} if isinstance(given, Mapping) else given


def _data_sets(n: int) -> int:
    return checked_count("n", n, 2, _MOST_DATA_SETS)


def _folds(criterion: Criterion, cv: Any, *others: str) -> int | str | None:
    """Checks the criterion too."""
    check_choice(criterion, cv is not None, *others)
    return cv if cv is None or cv == "loo" else checked_count("cv", cv, 2, 1000)


def _varied(sizes: Mapping[str, list[int] | None], has_effects: bool) -> tuple[str, int | None]:
    """Whether trials or participants are varied, and the number of the other if that is given."""
    if len(sizes) < 2:
        return next(iter(sizes), "participants" if has_effects else "trials"), None
    either = named("trials") + " or " + named("participants")
    if not has_effects:
        raise ModelError("Give " + either + ", not both. The design says how many trials a participant has.")
    for over, other in (("participants", sizes["trials"]), ("trials", sizes["participants"])):
        if other is not None and len(other) == 1:
            return over, other[0]
    raise ModelError("Vary " + either + ", not both. Give one number for the other.")


def _sizes(over: str, given: Any, count: int) -> list[int] | None:
    if given is None or (isinstance(given, str) and given == "auto"):
        return None
    most = _MOST_TRIALS if over == "trials" else MOST_REPLICATES // count
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    sizes = [size for size, _ in zip(given if is_several else [given], range(_MOST_SIZES + 1), strict=False)]
    if not 1 <= len(sizes) <= _MOST_SIZES:
        raise ModelError(named(over) + f' takes from 1 to {_MOST_SIZES} sizes, such as [50, 100, 200], or "auto".')
    return sorted({checked_count(f"A number of {over}", size, 1, most) for size in sizes})
