"""The columns that stand for a factor or a curve: contrasts, orthogonal polynomials and B-splines, equal to R's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.language import limits
from likelier.language.unparse import literal

# Each with the most levels that it takes, since all but the first are written out level by level.
CONTRASTS = {
    "treatment": limits.LEVELS,
    "sum": 1_000,
    "helmert": 50,
    "differences": 50,
    "polynomial": limits.DEGREE + 1,
}
_DEGREES = ("linear", "quadratic", "cubic")


def contrasts(kind: str, labels: Sequence[str]) -> tuple[Floats, Sequence[str]]:
    """(columns, levels), and each column's name. Treatment contrasts need no matrix."""
    count = len(labels)
    level, column = np.arange(count), np.arange(count - 1)[:, None]
    if kind == "sum":
        return 1.0 * (level == column) - (level == count - 1), labels[:-1]
    if kind == "helmert":
        return (column + 1.0) * (level == column + 1) - (level <= column), labels[1:]
    if kind == "differences":
        return (column + 1) / count - (level <= column), labels[1:]
    scores = level.astype(np.float64)
    matrix = polynomials(scores, count - 1).values(scores)
    return np.where(np.abs(matrix) < 1e-12, 0, matrix), (*_DEGREES, *map(str, range(4, count)))[: count - 1]


def weighted_sum(pairs: Sequence[tuple[float, str]]) -> str:
    """Of expressions that bind at least as tightly as a product. An empty one is 1."""
    parts = []
    for weight, text in pairs:
        factors = [literal(size := abs(float(weight)))] * (size != 1 or not text) + [text] * bool(text)
        parts += ["-" if weight < 0 else "+", "*".join(factors)] if weight else []
    return "-" * (parts[0] == "-") + " ".join(parts[1:]) if parts else "0"


def shifted(x: str, by: float) -> str:
    return f"({weighted_sum([(1, x), (-by, '')])})" if by else x


class Polynomials(NamedTuple):
    """Orthonormal ones, by Forsythe's recurrence: norm[k] p[k+1] = (x - centre[k]) p[k] - norm[k-1] p[k-1]."""

    constant: float
    centres: list[float]
    norms: list[float]

    def values(self, x: Floats) -> Floats:
        found = [0 * x, 0 * x + self.constant]
        for centre, length, earlier in zip(self.centres, self.norms, [0, *self.norms], strict=False):
            found.append(((x - centre) * found[-1] - earlier * found[-2]) / length)
        return np.array(found[2:])

    def texts(self, x: str, names: Sequence[str]) -> list[str]:
        """Each in those before it, which have these names."""
        known, found = ["", literal(self.constant), *names], []
        for k, (centre, length) in enumerate(zip(self.centres, self.norms, strict=True)):
            parts = [(1.0, f"{shifted(x, centre)}*{known[k + 1]}"), (-self.norms[k - 1] * (k > 0), known[k])]
            found.append(f"({weighted_sum(parts)})/{literal(length)}")
        return found


def norm(x: Floats) -> float:
    """Not by BLAS, whose threads take longer to wake than to sum, and whose last digit depends on their number."""
    return math.sqrt(np.einsum("i,i", x, x))


def polynomials(x: Floats, degree: int) -> Polynomials:
    found = Polynomials(len(x) ** -0.5, [], [])
    earlier, last, mean = np.zeros(len(x)), np.full(len(x), found.constant), float(x.mean())
    centred, following = x - mean, np.empty(len(x))
    for k in range(degree):
        found.centres.append(mean + float(np.einsum("i,i,i", centred, last, last)))
        np.subtract(x, found.centres[-1], out=following)
        following *= last
        earlier *= found.norms[-1] if k else 0
        following -= earlier
        found.norms.append(norm(following))
        following /= found.norms[-1]
        earlier, last, following = last, following, earlier
    return found


class Splines(NamedTuple):
    """Polynomials before, between and after the `breaks`, each in the distance from its entry of `origins`.

    `coefficients` is (columns, pieces, powers).
    """

    breaks: Floats
    coefficients: Floats

    @property
    def origins(self) -> Floats:
        return np.append(self.breaks[0], self.breaks)

    def values(self, x: Floats) -> Floats:
        piece = np.searchsorted(self.breaks, x, "right")
        distance, found = x - self.origins[piece], np.zeros((len(self.coefficients), len(x)))
        for power in reversed(range(self.coefficients.shape[2])):
            found = found * distance + self.coefficients[:, piece, power]
        return found

    def texts(self, x: str) -> list[str]:
        def chosen(pieces: list[str], breaks: Floats) -> str:
            if len(set(pieces)) == 1:
                return pieces[0]
            half = len(pieces) // 2
            below, above = chosen(pieces[:half], breaks[: half - 1]), chosen(pieces[half:], breaks[half:])
            return f"where({x} < {literal(float(breaks[half - 1]))}, {below}, {above})"

        distances = [shifted(x, origin) for origin in self.origins]
        powers = [["", d, *(f"{d}^{k}" for k in range(2, self.coefficients.shape[2]))] for d in distances]
        return [
            chosen(
                [weighted_sum([*zip(*pair, strict=False)]) for pair in zip(column, powers, strict=True)], self.breaks
            )
            for column in self.coefficients
        ]


def splines(inner: Floats, ends: Floats, degree: int, has_intercept: bool, is_natural: bool) -> Splines:
    """Beyond the `ends`, natural ones go on straight, and the others as their outermost pieces do."""
    knots = np.sort(np.concatenate([inner, np.repeat(ends, degree + 1)]))
    breaks = np.unique(knots)
    # The last piece is that before the upper end, once more, and about that end.
    begins = np.append(breaks[:-1], breaks[-2])
    basis = np.zeros((len(knots) - 1, len(breaks), degree + 1))
    basis[..., 0] = (knots[:-1, None] <= begins) & (begins < knots[1:, None])
    for order in range(1, degree + 1):
        # Cox and de Boor's recursion, on the coefficients.
        widths = (knots[order:] - knots[:-order])[:, None, None]
        scaled = np.divide(basis, widths, out=np.zeros_like(basis), where=widths > 0)
        raised = np.roll(scaled, 1, axis=2)
        rising = (breaks - knots[:-order, None])[..., None] * scaled + raised
        falling = (knots[order:, None] - breaks)[..., None] * scaled - raised
        basis = rising[:-1] + falling[1:]
    basis = np.concatenate([basis[:, :1], basis], axis=1)[(not has_intercept) :]
    if is_natural:
        basis = np.tensordot(np.linalg.qr(basis[:, [0, -1], 2], "complete")[0].T[2:], basis, 1)
        basis[:, [0, -1], 2:] = basis[:, 1, 2] = 0
    return Splines(breaks, basis)
