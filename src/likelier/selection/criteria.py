"""Weights of evidence from information criteria."""

import numpy as np

from likelier.arrays import Floats, Ints

CRITERIA = ("aic", "aicc", "bic")
# Two fits of one model, however it is written, differ by less than this.
TIE = 1e-6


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


def wins(values: Floats) -> Floats:
    """For (models, units), how many units each model is best in. Models that tie share the unit."""
    best = differences(values) < TIE
    return np.asarray((best / np.maximum(best.sum(axis=0), 1)).sum(axis=1))
