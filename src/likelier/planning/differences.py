"""Guards against individual differences that would pass for a difference between groups.

A test can allow only for the variation that its models describe. True values that are drawn apart for two groups, or
random effects that the null lacks, make the null false in every study, however alike the populations are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError, listing, named
from likelier.model.hierarchy import groupings_of, pooled
from likelier.model.preparation import MANY_LEVELS
from likelier.planning.plan import Range, Truth
from likelier.selection.candidate import Candidate

_WAY_OUT = (
    "To compare groups of people, put them all in the design and give both models a random effect: "
    '"u[subject] ~ normal(m, s)" in the null and "u[subject] ~ normal(m[group], s)" in the full model.'
)
_BY_CHANCE = (
    " draws {} apart from one distribution. They then differ by chance, and the power would be that of finding this "
    f"chance difference.\n{_WAY_OUT}\nFor conditions that everyone runs, write the difference as a parameter, as in "
    '"m + d*hard", and give it a true value.'
)
_CAUTION = (
    "The true values of {} vary, and the models do not allow for that: each draw counts as a real effect, even if "
    f"there is none on average. {_WAY_OUT}"
)


def check_true_values(rivals: Sequence[Candidate], full: Candidate, truth: Truth, is_test: bool) -> list[str]:
    """Refuses groups that differ only by the luck of the draw, and gives a caution where they may."""
    if truth.is_of_individuals:
        return []
    known, sources = {x for rival in rivals for x in rival.names}, dict(zip(full.names, truth.sources, strict=True))
    varying = [one for one in full.variables if one.label not in known and np.ptp(_typical(sources[one.label])) > 0]
    suspects: list[str] = []
    for name in dict.fromkeys(one.name for one in varying):
        own = [one.label for one in varying if one.name == name]
        kept = max(sum(one.name == name for one in rival.variables) for rival in rivals)
        if 0 < kept < len(own) and _are_apart(levels := [sources[x] for x in own]):
            # An index with many levels is the participants themselves, whose differences are then what is sought.
            if len(own) < MANY_LEVELS * kept and _are_alike(levels):
                raise ModelError(named("truth") + _BY_CHANCE.format(listing(own)))
            suspects += own
    if is_test and not suspects:
        labels = [one.label for one in varying]
        # Without an index, the groups either have a name each in place of the null's one, or differ by a parameter.
        is_split = len(labels) > 1 and not known <= {*full.names} and _are_apart([sources[x] for x in labels])
        suspects = [x for x in labels if is_split or _typical(sources[x])[0] < 0 < _typical(sources[x])[-1]]
    return [_CAUTION.format(listing(suspects))] * bool(suspects)


def _typical(source: Any) -> Floats:
    """Ascending numbers that are the same for two sources of true values if their distributions are."""
    is_plain = isinstance(source, np.ndarray | Range)
    return np.sort(source if is_plain else source.rvs(size=20, random_state=np.random.default_rng(0)))


def _are_apart(sources: Sequence[Any]) -> bool:
    """Columns are read row by row, so equal ones give equal values."""
    return not all(isinstance(x, np.ndarray) and np.array_equal(x, sources[0]) for x in sources)


def _are_alike(sources: Sequence[Any]) -> bool:
    return all(np.array_equal(_typical(x), _typical(sources[0])) for x in sources)


def check_effects(rivals: Sequence[Candidate], full: Candidate, is_test: bool) -> list[str]:
    """Refuses a test of a difference whose null also denies that individuals differ. A choice gets a caution."""
    sizes = [(frozenset(one.headers), one.size) for rival in rivals for one in groupings_of(rival.structure)]
    lacking = [
        one.name
        for one in groupings_of(full.structure)
        if not any({*one.headers} <= headers and one.size <= size for headers, size in sizes)
    ]
    if not lacking or _fixed(full) <= max(map(_fixed, rivals)):
        return []
    problem = (
        f"The full model has random effects by {listing(lacking)} that the null lacks, so it would win by those alone, "
        "even if its other parameters added nothing. Give the null the same random effects."
    )
    if is_test:
        raise ModelError(problem + " To test the effects themselves, let the models differ in nothing else.")
    return [problem]


def _fixed(model: Candidate) -> int:
    """How many parameters are left once every effect is at its mean."""
    return len(pooled(model.structure).parameters if model.effects else model.parameters)
