"""Each file here has a list `PROBLEMS`, and names in `SET` the set that they are reported under."""

import importlib
import pkgutil

from ..problem import Problem


def sets() -> dict[str, list[Problem]]:
    found: dict[str, list[Problem]] = {}
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{file.name}")
        found.setdefault(module.SET, []).extend(module.PROBLEMS)
    return dict(sorted(found.items()))
