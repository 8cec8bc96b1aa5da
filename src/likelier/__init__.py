"""Fit and compare models by maximum likelihood: the right fit, or the reason there is none."""

import importlib
from typing import TYPE_CHECKING, Any

from likelier import forks as _forks  # noqa: F401
from likelier.errors import DataError, FitWarning, LikelierError, ModelError

if TYPE_CHECKING:
    from likelier import datasets
    from likelier.api.bootstrap import Bootstrap
    from likelier.api.comparison import Comparison, RatioTest, compare, lrt
    from likelier.api.exporting import export
    from likelier.api.filtering import filter_rows
    from likelier.api.fitting import fit, loglik, simulate
    from likelier.api.goodness import GoodnessOfFit
    from likelier.api.intervals import Derived
    from likelier.api.model import Model
    from likelier.api.models import model_text, models, read_model
    from likelier.api.planned import Complexity, CrossFit, ModelRecovery, OptimalDesign, Power, Recovery
    from likelier.api.planning import complexity, optimize_design, power, recover, recover_models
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
    "Comparison": "api.comparison",
    "Complexity": "api.planned",
    "CrossFit": "api.planned",
    "Derived": "api.intervals",
    "Fit": "api.results",
    "Fits": "api.results",
    "GoodnessOfFit": "api.goodness",
    "Model": "api.model",
    "ModelRecovery": "api.planned",
    "OptimalDesign": "api.planned",
    "Power": "api.planned",
    "RatioTest": "api.comparison",
    "Recovery": "api.planned",
    "compare": "api.comparison",
    "complexity": "api.planning",
    "export": "api.exporting",
    "filter_rows": "api.filtering",
    "fit": "api.fitting",
    "load": "api.saving",
    "loglik": "api.fitting",
    "lrt": "api.comparison",
    "model_text": "api.models",
    "models": "api.models",
    "optimize_design": "api.planning",
    "power": "api.planning",
    "read": "tables",
    "read_model": "api.models",
    "recover": "api.planning",
    "recover_models": "api.planning",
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
