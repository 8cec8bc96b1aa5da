"""Fit and compare models by maximum likelihood: the right fit, or the reason there is none."""

import importlib
from typing import TYPE_CHECKING, Any

from likelier import forks as _forks  # noqa: F401
from likelier.errors import DataError, FitWarning, LikelierError, ModelError
from likelier.version import __version__ as __version__

if TYPE_CHECKING:
    from likelier import datasets
    from likelier.api.checking import Check
    from likelier.api.comparison import Comparison, RatioTest, compare, lrt
    from likelier.api.fitting import filter_rows, fit, loglik, simulate
    from likelier.api.functions import Model
    from likelier.api.hypotheses import GroupTest, Means
    from likelier.api.inference import Bootstrap, Derived, GoodnessOfFit
    from likelier.api.models import model_text, models, read_model
    from likelier.api.planned import Complexity, CrossFit, ModelRecovery, OptimalDesign, Power, Recovery
    from likelier.api.planning import complexity, optimize_design, power, recover, recover_models
    from likelier.api.posterior import Posterior, Posteriors, sample
    from likelier.api.presenting import export
    from likelier.api.results import Fit, Fits
    from likelier.api.saving import load
    from likelier.tables import read

__all__ = [
    "Bootstrap",
    "Check",
    "Comparison",
    "Complexity",
    "CrossFit",
    "DataError",
    "Derived",
    "Fit",
    "FitWarning",
    "Fits",
    "GoodnessOfFit",
    "GroupTest",
    "LikelierError",
    "Means",
    "Model",
    "ModelError",
    "ModelRecovery",
    "OptimalDesign",
    "Posterior",
    "Posteriors",
    "Power",
    "RatioTest",
    "Recovery",
    "compare",
    "complexity",
    "datasets",
    "export",
    "filter_rows",
    "fit",
    "load",
    "loglik",
    "lrt",
    "model_text",
    "models",
    "optimize_design",
    "power",
    "read",
    "read_model",
    "recover",
    "recover_models",
    "sample",
    "simulate",
]

# Each name is imported on first use, so that a program pays only for what it calls.
_NAMES = {
    "api.checking": ("Check",),
    "api.comparison": ("Comparison", "RatioTest", "compare", "lrt"),
    "api.fitting": ("filter_rows", "fit", "loglik", "simulate"),
    "api.functions": ("Model",),
    "api.hypotheses": ("GroupTest", "Means"),
    "api.inference": ("Bootstrap", "Derived", "GoodnessOfFit"),
    "api.models": ("model_text", "models", "read_model"),
    "api.planned": ("Complexity", "CrossFit", "ModelRecovery", "OptimalDesign", "Power", "Recovery"),
    "api.planning": ("complexity", "optimize_design", "power", "recover", "recover_models"),
    "api.posterior": ("Posterior", "Posteriors", "sample"),
    "api.presenting": ("export",),
    "api.results": ("Fit", "Fits"),
    "api.saving": ("load",),
    "tables": ("read",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'likelier' has no attribute {name!r}")
    module = importlib.import_module(f"likelier.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
