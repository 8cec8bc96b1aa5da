"""likelier and its peers, each giving an `Answer`.

likelier gets the model's text and nothing else. The peers get the independent likelihood with probabilities clipped,
the model's bounds, a bound at 0 on whatever must be positive, and one start: the middle of the range that true values
are drawn from, or the true value of what can be read off a plot.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

import likelier as lk

from .climbing import INVALID, whitened
from .distributions import EDGE, Curve
from .judge import Answer
from .maths import Array
from .problem import Case, Log, Seen


def _no_answer(case: Case, status: str, error: Exception) -> Answer:
    blank = np.full(len(case.truth), np.nan)
    return Answer(status, blank, np.nan, blank, f"{type(error).__name__}: {str(error).splitlines()[0]}")


def by_likelier(case: Case, seed: int = 0) -> Answer:
    try:
        fit = lk.fit(case.problem.text, case.data, seed=seed)
    except Exception as error:  # The truth can give these data, so any error is a miss to count.
        return _no_answer(case, "refused", error)
    names = case.problem.truth
    if set(fit.params) != set(names):
        raise ValueError(f"{case.problem.name}: the text has {list(fit.params)}, but the truth has {list(names)}.")
    point, errors = (np.array([values[name] for name in names]) for values in (fit.params, fit.se))
    return Answer(fit.status, point, fit.loglik, errors)


def _start_and_bounds(case: Case) -> tuple[Array, Array]:
    start = np.array(
        [
            true if isinstance(ends, Seen) else np.sqrt(np.prod(ends)) if isinstance(ends, Log) else np.mean(ends)
            for true, ends in zip(case.truth, case.problem.truth.values(), strict=True)
        ]
    )
    negated = case.truth * (1 - 2 * np.eye(len(start)))
    always_positive = np.array([low >= 0 for low, _ in case.problem.truth.values()])
    low, high = case.problem.bounds
    low = np.where(always_positive & (case.values(negated) == -np.inf), np.maximum(low, 0), low)
    # A bound at 0 is written a little above it, where a logarithm is still finite.
    return start, np.array([np.where(low == 0, EDGE * start, low), high])


def _cost(case: Case) -> Callable[[Array], float]:
    def cost(point: Array) -> float:
        total = -case.distribution(np.asarray(point)[None]).clipped().logpdf(case.data["y"]).sum()
        return float(total) if abs(total) < INVALID else INVALID

    return cost


def _answer(case: Case, point: Array, errors: Array, succeeded: bool, bounds: Array) -> Answer:
    """A careful user sees an estimate on a bound, and takes a missing error for a failure."""
    cost = _cost(case)(point)
    on_bound = (abs(point - bounds) <= 1e-6 * abs(_start_and_bounds(case)[0])).any()
    if not succeeded or cost == INVALID or not (on_bound or np.isfinite(errors).all()):
        return Answer("failed", point, np.nan, errors)
    return Answer("boundary" if on_bound else "ok", point, -cost, errors)


def by_scipy(case: Case) -> Answer:
    """`curve_fit` for least squares. Otherwise L-BFGS-B, with errors from a Hessian by differences."""
    start, bounds = _start_and_bounds(case)
    if isinstance(case.distribution(start[None]), Curve):
        y = case.data["y"]
        try:
            point, covariance = optimize.curve_fit(
                lambda _, *point: case.distribution(np.array([point])).mean[0], y, y, start, bounds=bounds
            )
        except (RuntimeError, ValueError) as error:
            return _no_answer(case, "failed", error)
        return _answer(case, point, np.sqrt(np.diag(covariance)), True, bounds)
    result = optimize.minimize(_cost(case), start, method="L-BFGS-B", bounds=bounds.T)
    basis, is_peak = whitened(case, result.x, np.ones(len(start), bool))
    return _answer(case, result.x, np.linalg.norm(basis, axis=1) * (1 if is_peak else np.nan), result.success, bounds)


def by_iminuit(case: Case) -> Answer:
    """MIGRAD, then HESSE."""
    from iminuit import Minuit

    start, bounds = _start_and_bounds(case)
    minuit = Minuit(_cost(case), start)
    minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, bounds.T
    minuit.print_level = -1  # Its complaints would land among the misses.
    minuit.migrad().hesse()
    point, errors = np.array(minuit.values), np.array(minuit.errors)
    if minuit.valid and minuit.fmin.has_parameters_at_limit:
        return Answer("boundary", point, -minuit.fval, errors)
    return _answer(case, point, errors, minuit.valid and minuit.accurate, bounds)


PEERS = {"SciPy": by_scipy, "iminuit": by_iminuit}
