"""Criteria for choosing among models, and what follows from them: weights, winners, and frequencies in a population."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.inference.options import checked_choice
from likelier.optimize.verdict import UNBOUNDED

INFORMATION_CRITERIA = ("aic", "aicc", "bic")
CRITERIA = (*INFORMATION_CRITERIA, "fia", "cv")
OF_POSTERIORS = ("evidence", "loo")
# A name, or a function of arrays of the log-likelihood, k and N. The least value wins.
Criterion: TypeAlias = str | Callable[[Floats, Floats, Floats], Any]
# Two fits of one model, however it is written, differ by less than this.
TIE = 1e-6


def check_criterion(criterion: Any, has_folds: bool, allowed: tuple[str, ...] = CRITERIA) -> None:
    if checked_choice("criterion", criterion, allowed) == "cv" and not has_folds:
        folds = option("cv", 10) + " or " + option("cv", "loo")
        raise ModelError(option("criterion", "cv") + " needs folds, such as " + folds + ".")


class Scores(NamedTuple):
    """Each is (models, units). `cv` is the held-out log-likelihood, or NaN if that was not asked for."""

    loglik: Floats
    aic: Floats
    aicc: Floats
    bic: Floats
    k: Floats
    nobs: Floats
    status: Ints
    cv: Floats

    def by(self, criterion: Criterion, penalties: Floats | float = np.nan) -> Floats:
        """On the scale of a deviance. FIA needs the `penalties`. A fit that is no maximum has no criterion."""
        loglik = np.where(self.status < UNBOUNDED, self.loglik, np.nan)
        if callable(criterion):
            values = np.asarray(criterion(loglik, self.k, self.nobs), float)
            if values.shape != loglik.shape:
                raise ModelError("A criterion takes arrays of loglik, k and N, and must give an array of their shape.")
        elif criterion == "fia":
            values = 2 * (penalties - loglik)
        else:
            values = getattr(self, criterion) * (1 if criterion in INFORMATION_CRITERIA else -2)
        return np.where(self.status < UNBOUNDED, values, np.nan)


def scores_of(fits: Collection[Fitted], held_out: Floats | float = np.nan) -> Scores:
    loglik, aic, aicc, bic, k, nobs = (np.array([getattr(x, name) for x in fits], float) for name in Scores._fields[:6])
    status = np.array([fitted.estimates.verdicts.status for fitted in fits])
    return Scores(loglik, aic, aicc, bic, k, nobs, status, np.broadcast_to(held_out, status.shape))


def differences(values: Floats) -> Floats:
    """From the least along the first axis, which is over models. A value that is NaN takes no part."""
    with np.errstate(invalid="ignore"):
        return np.asarray(values - np.fmin.reduce(values, axis=0))


def ranked(values: Floats) -> Ints:
    """The best first. Models that tie for that keep the order in which they were given."""
    return np.argsort(np.where(differences(values) < TIE, -np.inf, values), kind="stable")


def weights(values: Floats) -> Floats:
    """Akaike's weights, or for BIC the approximate posterior probabilities, along the first axis."""
    relative = np.exp(-differences(values) / 2)
    with np.errstate(invalid="ignore"):
        return np.asarray(relative / np.nansum(relative, axis=0))


def choices(values: Floats) -> Floats:
    """1 for the best along the first axis, shared in a tie. All 0 where no model has a finite value."""
    best = differences(values) < TIE
    return np.asarray(best / np.maximum(best.sum(axis=0), 1))


class Population(NamedTuple):
    """By model. `omnibus_risk` is the probability that all are equally frequent; `posterior` is (models, units)."""

    frequency: Floats
    exceedance: Floats
    protected: Floats
    omnibus_risk: float
    posterior: Floats


def select_in_population(log_evidence: Floats) -> Population:
    """From (models, units), with a uniform prior on the frequencies.

    Each participant has a model, drawn with frequencies that are to be found. The variational posterior is that of
    Stephan, Penny, Daunizeau, Moran and Friston (2009), and the protection against equal frequencies that of Rigoux,
    Stephan, Friston and Daunizeau (2014).
    """
    from scipy import special

    models = len(log_evidence)
    evidence = log_evidence - log_evidence.max(axis=0)
    alpha = np.ones(models)
    for _ in range(100_000):
        posterior = special.softmax(evidence + special.digamma(alpha)[:, None], axis=0)
        alpha, before = 1 + posterior.sum(axis=1), alpha
        if np.abs(alpha - before).max() < 1e-9 * alpha.sum():
            break
    # At the fixed point the expected log frequencies cancel out of the free energy.
    free_energy = special.gammaln(alpha).sum() - special.gammaln(alpha.sum()) + special.gammaln(models)
    free_energy += (posterior * np.where(posterior > 0, evidence, 0.0) + special.entr(posterior)).sum()
    all_equal = (special.logsumexp(evidence, axis=0) - np.log(models)).sum()
    risk, exceedance = float(special.expit(all_equal - free_energy)), _exceedance(alpha)
    return Population(alpha / alpha.sum(), exceedance, (1 - risk) * exceedance + risk / models, risk, posterior)


def _exceedance(alpha: Floats) -> Floats:
    """A Dirichlet's largest share is that of the largest of independent gammas, which takes one integral."""
    from scipy import special

    nodes = np.linspace(-6, 6, 601)
    masses = np.exp(-(nodes**2) / 2)
    draws = special.gammaincinv(alpha[:, None], special.ndtr(nodes))
    beaten = [special.gammainc(np.delete(alpha, model)[:, None], x).prod(axis=0) for model, x in enumerate(draws)]
    chances = np.array(beaten) @ masses
    return np.asarray(chances / chances.sum())
