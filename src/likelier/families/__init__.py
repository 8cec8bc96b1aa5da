"""The families of the language, one a file. Each is imported when a model first names it."""

import importlib
from functools import cache

from likelier.families.base import Family

NAMES = (
    "bernoulli", "binomial", "betabinomial", "poisson", "negbinomial", "categorical", "multinomial",
    "normal", "student", "cauchy", "laplace", "uniform", "beta", "vonmises", "exgaussian",
    "exponential", "gamma", "lognormal", "loglogistic", "weibull", "wald", "wiener", "lba", "race",
    "mixture", "zeroinflated", "censored", "interval", "truncated", "custom",
)  # fmt: skip


@cache
def family(name: str) -> type[Family]:
    module = importlib.import_module(f"{__name__}.{name}")
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Family))
    return next(value for value in classes if getattr(value, "name", None) == name)
