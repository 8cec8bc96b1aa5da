"""The ladder of rules that corrects Laplace's method. For one effect, it ends in rules that serve every scale at once.

As an sd runs off, a group's integrand becomes a cliff beside a tail as long as the prior's, and the width at its mode
is that of neither. Nodes at sinh(t), for evenly spaced t, follow both.
"""

from functools import cache

import numpy as np

from likelier.model import rules
from likelier.model.rules import Rule

# The first such level, which follows Gauss–Hermite's; and the spacings of t from there on.
STRETCHED, _SPACINGS = 4, (0.25, 0.1, 0.04, 0.015)
# In widths at the mode: how near it the nodes are evenly spaced, and how far they reach.
_EVEN, _REACH = 1e-2, 1e5


@cache
def rule(dimensions: int, level: int) -> Rule:
    if dimensions > 1 or level < STRETCHED:
        return rules.rule(dimensions, level)
    spacing = _SPACINGS[level - STRETCHED]
    half = int(np.arcsinh(_REACH / _EVEN) / spacing)
    even = spacing * np.arange(-half, half + 1)
    weights = _EVEN * np.cosh(even) * spacing / np.sqrt(2 * np.pi)
    return Rule(_EVEN * np.sinh(even)[None], np.log(weights), "the adaptive trapezoid rule")


def finest(dimensions: int) -> int:
    """The highest level that has another above it to be checked against."""
    return rules.finest(dimensions) if dimensions > 1 else STRETCHED + len(_SPACINGS) - 2
