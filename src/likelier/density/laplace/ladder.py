"""The ladder of rules that corrects Laplace's method. For one effect it goes straight to the stretched rules."""

from functools import cache

from likelier.model import rules
from likelier.model.rules import Rule

# The first such level, which follows Gauss–Hermite's; and the spacings from there on.
STRETCHED, _SPACINGS = 4, (0.25, 0.1, 0.04, 0.015)


@cache
def rule(dimensions: int, level: int) -> Rule:
    if dimensions > 1 or level < STRETCHED:
        return rules.rule(dimensions, level)
    return rules.stretched(_SPACINGS[level - STRETCHED])


def finest(dimensions: int) -> int:
    """The highest level that has another above it to be checked against."""
    return rules.finest(dimensions) if dimensions > 1 else STRETCHED + len(_SPACINGS) - 2


@cache
def grid(level: int) -> Rule:
    """Ever finer and wider, over the population of one effect."""
    return rules.trapezoid(5 + level / 6, 0.4 / 1.25**level, 1)
