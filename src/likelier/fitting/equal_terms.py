"""Refits that put log-likelihoods on one scale before they are compared."""

from collections.abc import Mapping
from dataclasses import replace

from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted


def for_reml(fits: Mapping[str, Fitted], is_predictive: bool = False) -> dict[str, Fitted]:
    """Refits by maximum likelihood of those fits whose REML criterion would mislead, as it does for held-out rows.

    That is the likelihood of what the fixed effects leave, so it compares only fits that share them.
    """
    restricted = {name: fitted for name, fitted in fits.items() if fitted.setup.method == "reml"}
    if len(restricted) == len(fits) and not is_predictive:
        designs = {fitted.integrated.fixed_design for fitted in fits.values() if fitted.integrated}
        restricted = restricted if len(designs) > 1 else {}
    setups = {name: fitted.setup for name, fitted in restricted.items()}
    return {name: fit_setup(replace(x, method="mle", whole=None, unit=0), None) for name, x in setups.items()}


def for_laplace(fits: Mapping[str, Fitted]) -> dict[str, Fitted]:
    """Refits of those by Laplace's approximation, beside others by default, since its bias would pass for a loss."""
    integrated = {name: fitted for name, fitted in fits.items() if fitted.integrated}
    rough = {name: x.setup for name, x in integrated.items() if x.setup.integration == "laplace"}
    if len(rough) == len(integrated):
        return {}
    return {name: fit_setup(replace(x, integration=None, whole=None, unit=0), None) for name, x in rough.items()}
