"""REML's criterion is the likelihood of what the fixed effects leave, so it compares only fits that share them."""

from collections.abc import Mapping
from dataclasses import replace

from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted


def on_equal_terms(fits: Mapping[str, Fitted], is_predictive: bool = False) -> dict[str, Fitted]:
    """Refits by maximum likelihood of those fits whose REML criterion would mislead, as it does for held-out rows."""
    restricted = {name: fitted for name, fitted in fits.items() if fitted.setup.method == "reml"}
    if len(restricted) == len(fits) and not is_predictive:
        designs = {fitted.integrated.fixed_design for fitted in fits.values() if fitted.integrated}
        restricted = restricted if len(designs) > 1 else {}
    setups = {name: fitted.setup for name, fitted in restricted.items()}
    return {name: fit_setup(replace(x, method="mle", whole=None, unit=0), None) for name, x in setups.items()}
