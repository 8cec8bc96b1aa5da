"""A family whose arguments read discrete hidden variables: a mixture over their combinations of levels.

Its weights are the chances of those given what has been seen before, so a row's density is conditional on the earlier
ones. Their product is the joint likelihood, and drawing row after row draws from the joint distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from likelier.families.base import UNIFORM, Family, Limit
from likelier.families.mixture import Mixture
from likelier.graph.elementary import plain_log
from likelier.graph.expr import INFINITY, ONE, ZERO, Expr, choose, gate, total, where
from likelier.graph.walk import substitute
from likelier.special.logarithmic import log_weighted_sum, weighted_terms


@dataclass(frozen=True)
class Belief:
    """Each latent class has a prior chance in `shares`, and the log-likelihood of the rows so far as `evidence`.

    That is kept as a logarithm, since a class can fall far behind and then recover. `within` has for each class the
    chances of the other hidden variables' combinations. Without latent classes there is one.
    """

    shares: tuple[Expr, ...]
    evidence: tuple[Expr, ...]
    within: tuple[tuple[Expr, ...], ...]

    @property
    def classes(self) -> list[Expr]:
        return _normalised(self.shares, self.evidence)[1] if len(self.shares) > 1 else [ONE]

    @property
    def chances(self) -> tuple[Expr, ...]:
        """Of all combinations, class after class."""
        return tuple(gate(share, x) for share, own in zip(self.classes, self.within, strict=True) for x in own)

    def after(self, logs: Sequence[Expr]) -> tuple[Expr, "Belief"]:
        """The log density of what has these log densities under the combinations, and the belief once it is seen."""
        size = len(self.within[0])
        each = [_normalised(own, logs[i * size : (i + 1) * size]) for i, own in enumerate(self.within)]
        if len(each) == 1:
            return each[0][0], Belief(self.shares, self.evidence, (tuple(each[0][1]),))
        evidence = tuple(old + new for old, (new, _) in zip(self.evidence, each, strict=True))
        # A class that is ruled out keeps chances that are numbers.
        within = tuple(
            tuple(where(logged > -INFINITY, *pair) for pair in zip(new, old, strict=True))
            for (logged, new), old in zip(each, self.within, strict=True)
        )
        logged = log_weighted_sum(self.shares, evidence) - log_weighted_sum(self.shares, self.evidence)
        return logged, Belief(self.shares, evidence, within)

    def where(self, test: Expr, other: "Belief") -> "Belief":
        """This one in the rows that pass the test, and else the other."""

        def chosen(own: Sequence[Expr], others: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(where(test, *pair) for pair in zip(own, others, strict=True))

        return Belief(self.shares, chosen(self.evidence, other.evidence), tuple(map(chosen, self.within, other.within)))


def _normalised(weights: Sequence[Expr], logs: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """log Σ weight exp(log), and each term's share of the sum."""
    if len(weights) == 1:
        return logs[0], [ONE]
    shift, terms = weighted_terms(weights, logs)
    return shift + plain_log(whole := total(terms)), [x * (1 / whole) for x in terms]


@dataclass(frozen=True)
class Summed(Mixture):
    is_written = False
    belief: Belief = Belief((ONE,), (ZERO,), ())

    @classmethod
    def over(cls, belief: Belief, components: Sequence[Family], limits: Sequence[Limit]) -> Self:
        return cls(belief.chances, tuple(components), tuple(limits), belief)

    def _log_weighted_sum(self, logs: Sequence[Expr]) -> Expr:
        return self.belief.after(self._where_present(logs))[0]

    def logs(self, y: Expr) -> list[Expr]:
        """Each combination's log density, apart from a constant that all share."""
        return self._where_present(self._log_kernels(y))

    def from_noise(self) -> Expr | None:
        """What is left of the uniform number, once it has chosen the component, is uniform again."""
        draws = [x for part in self.components if (x := part.from_noise()) is not None]
        if len(draws) < len(self.components):
            return None
        ends = list(accumulate(self.weights))
        place, cases = UNIFORM * ends[-1], []
        for end, weight, draw in zip(ends, self.weights, draws, strict=True):
            cases.append((place < end, substitute([draw], {UNIFORM: (place - (end - weight)) / weight})[0]))
        return choose(cases[:-1], cases[-1][1])
