"""Fit and compare models by maximum likelihood: the right fit, or the reason there is none."""

import importlib
from typing import TYPE_CHECKING, Any

from likelier import forks as _forks  # noqa: F401
from likelier.errors import DataError, FitWarning, LikelierError, ModelError

if TYPE_CHECKING:
    from likelier import datasets
    from likelier.api.bootstrap import Bootstrap
    from likelier.api.comparison import compare
    from likelier.api.complexity import Complexity, complexity
    from likelier.api.design import OptimalDesign, optimize_design
    from likelier.api.exporting import export
    from likelier.api.filtering import filter_rows
    from likelier.api.fitting import fit, loglik, simulate
    from likelier.api.goodness import GoodnessOfFit
    from likelier.api.intervals import Derived
    from likelier.api.model import Model
    from likelier.api.model_recovery import CrossFit, ModelRecovery, recover_models
    from likelier.api.models import model_text, models, read_model
    from likelier.api.power import Power, power
    from likelier.api.ranking import Comparison
    from likelier.api.ratio_test import RatioTest, lrt
    from likelier.api.recovery import Recovery, recover
    from likelier.api.results import Fit, Fits
    from likelier.api.saving import load
    from likelier.tables import read

__version__ = "0.2.0"

__all__ = [
    "Bootstrap",
    "Comparison",
    "Complexity",
    "CrossFit",
    "DataError",
    "Derived",
    "Fit",
    "FitWarning",
    "Fits",
    "GoodnessOfFit",
    "LikelierError",
    "Model",
    "ModelError",
    "ModelRecovery",
    "OptimalDesign",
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
    "simulate",
]

# Each name is imported on first use, so that a program pays only for what it calls.
_HOMES = {
    "Bootstrap": "api.bootstrap",
    "Comparison": "api.ranking",
    "Complexity": "api.complexity",
    "CrossFit": "api.model_recovery",
    "Derived": "api.intervals",
    "Fit": "api.results",
    "Fits": "api.results",
    "GoodnessOfFit": "api.goodness",
    "Model": "api.model",
    "ModelRecovery": "api.model_recovery",
    "OptimalDesign": "api.design",
    "Power": "api.power",
    "RatioTest": "api.ratio_test",
    "Recovery": "api.recovery",
    "compare": "api.comparison",
    "complexity": "api.complexity",
    "export": "api.exporting",
    "filter_rows": "api.filtering",
    "fit": "api.fitting",
    "load": "api.saving",
    "loglik": "api.fitting",
    "lrt": "api.ratio_test",
    "model_text": "api.models",
    "models": "api.models",
    "optimize_design": "api.design",
    "power": "api.power",
    "read": "tables",
    "read_model": "api.models",
    "recover": "api.recovery",
    "recover_models": "api.model_recovery",
    "simulate": "api.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'likelier' has no attribute {name!r}")
    module = importlib.import_module(f"likelier.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
