"""What a user may ask of a fit. Each feature takes a problem in one spelling, and checks it against the reference."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from contract.problems import FOCUS
from contract.reference import SUM, reference
from pytest import approx
from scipy import stats

import likelier as lk

FEATURES = {}


def feature(check):
    FEATURES[check.__name__] = check
    return check


def close(expected, tolerance=1e-3):
    return approx(expected, rel=tolerance, abs=tolerance / 100, nan_ok=True)


def identified(case):
    """The parameters that have one best value."""
    return [name for name in case.names if case.problem.status == "boundary" or name not in case.problem.flagged]


def only(names, values):
    return {name: values[name] for name in names}


def total(case, quantity):
    return sum(getattr(reference(case.problem, unit), quantity) for unit in case.units)


def hard_rows(case, values):
    return np.asarray(values)[case.data.level == FOCUS]


@feature
def estimates(case):
    assert case.value(case.fit.loglik) == approx(case.reference.loglik, abs=1e-5)
    assert only(identified(case), case.named(case.fit.params)) == close(
        only(identified(case), case.reference.estimates)
    )


@feature
def verdict(case):
    problem = case.problem
    # Redundancy and a flat step belong to the model, so they are in every level.
    levels = case.units[0] if problem.status == "unidentified" else FOCUS
    flagged = {case.label(name).replace(FOCUS, level) for name in problem.flagged for level in levels}
    assert (case.value(case.fit.status), case.flagged(case.fit)) == (problem.status, flagged)


@feature
def wald(case):
    expected = case.reference
    assert case.named(case.fit.se) == close(expected.se)
    for name, found in case.intervals(case.fit, list(expected.estimates), method="wald").items():
        ends = expected.estimates[name] + np.array([-1, 1]) * expected.multiple * expected.se[name]
        assert [found.lower, found.upper] == close(list(ends))


@feature
def profile(case):
    for name, found in case.profiles.items():
        if case.problem.redundant and name in case.problem.flagged:
            lower, upper = (-np.inf, "infinite"), (np.inf, "infinite")
        else:
            lower, upper = case.reference.interval(name)
        assert (name, found.lower, found.upper) == (name, close(lower[0]), close(upper[0]))
        assert (name, found.lower_end, found.upper_end) == (name, lower[1], upper[1])


@feature
def derive(case):
    names, quantity = (case.names, SUM) if case.problem.additive else (["b"], "b")
    found = case.derived(" + ".join([*map(case.label, names), "1"]))
    assert [found.lower, found.upper] == close([end + 1 for end, _ in case.reference.interval(quantity)])
    assert found.estimate == approx(sum(only(names, case.named(case.fit.params)).values()) + 1)


@feature
def robust_errors(case):
    assert case.named(case.fit.robust_se("case")) == close(case.reference.robust_se)


@feature
def cluster_bootstrap(case):
    """Drawing two halves gives the first twice, the second twice, or both, and each has a known maximum."""
    names = identified(case)
    fits = [reference(case.problem, case.units[0], halves).estimates for halves in [(0,), (1,), (0, 1)]]
    samples = case.rows(case.fit.bootstrap(6, cluster="half").samples)
    found = [{name: row[case.label(name)] for name in names} for _, row in samples.iterrows()]
    assert len(found) == 6
    assert [row for row in found if row not in [close(only(names, fit)) for fit in fits]] == []
    assert any(row != close(found[0], 1e-5) for row in found)


@feature
def parametric_bootstrap(case):
    """Replicates are random, so only their centre and spread are known, and those roughly."""
    name, count = identified(case)[0], 30
    found = case.rows(case.fit.bootstrap(count).samples)[case.label(name)]
    assert len(found) == count
    found = found.dropna()
    assert len(found) >= 0.9 * count
    centre = case.reference.estimates[name]
    (lower, _), (upper, _) = case.reference.interval(name)
    spread = (upper - lower) / 2 / case.reference.multiple
    assert np.median(found) == approx(centre, abs=spread)
    assert 0.4 * spread < stats.iqr(found, scale="normal") < 2 * spread


@feature
def criteria(case):
    row = lk.compare({"null": case.null, "full": case.fit}).table.loc["full"]
    assert (row.k, row.nobs) == (total(case, "k"), total(case, "nobs"))
    fits = [reference(case.problem, unit) for unit in case.units]
    assert row.aic == approx(sum(2 * fit.k - 2 * fit.loglik for fit in fits), abs=1e-4)
    assert row.bic == approx(sum(np.log(fit.nobs) * fit.k - 2 * fit.loglik for fit in fits), abs=1e-4)


@feature
def ratio_test(case):
    """A regular fit with enough data must get its exact or asymptotic test by default. The others ask for χ²."""
    problem, expected = case.problem, case.reference
    is_plain = problem.status == "ok" and (problem.least_squares or problem.trials > 1)
    found = case.tested(lk.lrt(case.null, case.fit, method="auto" if is_plain else "chi2", n=19))
    statistic = 2 * float(expected.drop("b", problem.null))
    if problem.least_squares:
        method, p = "F", stats.f.sf(np.expm1(statistic / expected.nobs) * expected.df, 1, expected.df)
    else:
        method, p = "chi2", stats.chi2.sf(statistic, 1)
    assert (found.statistic, found.df, found.method, found.p) == (close(statistic), 1, method, close(p))


@feature
def cross_validation(case):
    found = lk.compare({"null": case.null, "full": case.fit}, cv="half").table.cv["full"]
    folds = [reference(case.problem, unit, (1 - half,)).held_out(half) for unit in case.units for half in (0, 1)]
    assert found == approx(sum(folds), abs=1e-3)


@feature
def prediction(case):
    table = case.fit.predict(case.data.drop(columns="y"), **case.averaging)
    assert hard_rows(case, table.predicted) * case.problem.trials == close(case.reference.moments[0])
    assert table.valid.all()


@feature
def simulation(case):
    copies = 200
    design = pd.concat([case.data] * copies, ignore_index=True).drop(columns="y")
    design["case"] += "/" + (design.index // len(case.data)).astype(str)
    draws = hard_rows(case, case.fit.simulate(design).y.to_numpy(float).reshape(copies, -1).T)
    mean, variance = case.reference.moments
    assert (np.abs(draws.mean(axis=1) - mean) < 4.5 * np.sqrt(variance / copies) + 1e-3).all()
    assert draws.var(axis=1).sum() == approx(np.broadcast_to(variance, mean.shape).sum(), rel=0.2)


@feature
def residuals(case):
    found = hard_rows(case, case.fit.residuals("pearson"))
    mean, variance = case.residual_moments()
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num((case.reference.rows["y"] - mean) / np.sqrt(variance))
    assert found == approx(expected, abs=2e-3)


def check_copy(case, copy):
    assert case.named(copy.params) == case.named(case.fit.params)
    assert case.named(copy.se) == close(case.named(case.fit.se), 1e-9)
    assert case.value(copy.loglik) == case.value(case.fit.loglik)
    assert (case.value(copy.status), case.flagged(copy)) == (case.value(case.fit.status), case.flagged(case.fit))
    if case.has_cases:
        assert case.named(copy.robust_se()) == close(case.named(case.fit.robust_se()), 1e-6)


@feature
def saving(case):
    with tempfile.TemporaryDirectory() as folder:
        case.fit.save(Path(folder) / "fit.json")
        copy = lk.load(Path(folder) / "fit.json")
    check_copy(case, copy)
    # A profile needs all that the file holds: the model, the data, and the other optima.
    found, expected = case.intervals(copy, ["b"])["b"], case.profiles["b"]
    assert [found.lower, found.upper] == close([expected.lower, expected.upper])


@feature
def pickling(case):
    check_copy(case, pickle.loads(pickle.dumps(case.fit)))
