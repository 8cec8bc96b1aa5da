"""Small problems, each as model text and again in NumPy, with data that give it its difficulty.

Every problem has the parameters `a` and `b`, of which `b` is the awkward one. Its `hard` responses are the ones under
test. The `easy` ones fill the other levels of a study, so that an answer taken from the wrong level shows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, xlog1py, xlogy

FOCUS = "B"


def binomial(y, p, n=50):
    logpdf = gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1) + xlogy(y, p) + xlog1py(n - y, -p)
    return np.where((p >= 0) & (p <= 1), logpdf, -np.inf), n * p, n * p * (1 - p)


def poisson(y, rate):
    return xlogy(y, rate) - rate - gammaln(y + 1), rate, rate


def normal(y, mean, variance=1.0):
    return -((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2, mean, variance


def laplace(y, location, scale):
    return -np.abs(y - location) / scale - np.log(2 * scale), location, 2 * scale**2


def learner(rows, a, b):
    values, value = [], 0 * b
    for trial, outcome in zip(rows["trial"].tolist(), rows["x"].tolist(), strict=True):
        if trial == 0:
            value = 0 * b
        values.append(value)
        value = value + b * (outcome - value)
    return binomial(rows["y"], expit(a * (np.concatenate(values, axis=-1) if np.ndim(b) else np.array(values))))


@dataclass(frozen=True, eq=False)
class Problem:
    # `{a}` and `{b}` stand for the parameters of which each level has its own.
    text: str
    # (rows, **parameters) -> each row's log density, mean and variance.
    formula: Callable
    # The design of each half of a level's rows, and the responses of both halves.
    x: list
    hard: tuple
    easy: tuple
    # Where the reference looks. An interval that reaches an end of these is ended by a bound, or is infinite.
    ranges: dict
    # A value of `b` to test against.
    null: float
    bounds: dict = field(default_factory=dict)
    status: str = "ok"
    flagged: tuple = ()
    # The parameters that have no standard error although they are not flagged.
    kinked: tuple = ()
    # Parameters that are the same for all levels. A problem that has one is regular.
    shared: tuple = ()
    # Parameters that only repeat `a`. The formula goes without them.
    redundant: tuple = ()
    # How many trials a row counts for.
    trials: int = 1
    # How many rows in turn make one independent case.
    sequence: int = 1
    least_squares: bool = False
    # Whether the sum of the parameters is worth deriving. If not, `b` is derived alone.
    additive: bool = True
    # The same likelihood, as the integral over a random effect.
    integral: str | None = None
    # There, the variance of a row given its effect.
    within: Callable = lambda rows: rows["x"]

    def table(self, levels):
        return pd.concat([self._level(level) for level in levels], ignore_index=True)

    def _level(self, level):
        row = np.arange(2 * len(self.x))
        return pd.DataFrame(
            {
                "level": level,
                "half": row // len(self.x),
                "case": [f"{level}{number}" for number in row // self.sequence],
                "item": row // self.sequence % 2,
                "trial": row % self.sequence,
                "n": self.trials,
                "x": self.x * 2,
                "y": np.concatenate(self.hard if level == FOCUS else self.easy),
            }
        )

    def evaluate(self, rows, **parameters):
        with np.errstate(all="ignore"):
            return np.broadcast_arrays(*self.formula(rows, **parameters))

    def __reduce__(self):
        """Pickled by name, as a function is, since the formulas are lambdas."""
        return problem_named, (next(name for name, problem in PROBLEMS.items() if problem is self),)

    def function(self, params, data):
        """The log-likelihood, for `lk.Model.from_function`."""
        return self.null_function(params, data, params["b"])

    def null_function(self, params, data, b=None):
        values = {name: params[name] for name in self.ranges if name != "b"}
        values["a"] += sum(params[name] for name in self.redundant)
        return self.formula(data, **values, b=self.null if b is None else b)[0]


def problem_named(name):
    return PROBLEMS[name]


REGULAR = Problem(
    "y ~ binomial(n, {a} * exp(-{b}*x))",
    lambda rows, a, b: binomial(rows["y"], a * np.exp(-b * rows["x"])),
    x=[1, 3, 6, 9, 12, 18],
    hard=([41, 33, 20, 14, 12, 7], [38, 35, 24, 13, 9, 4]),
    easy=([33, 30, 22, 20, 14, 9], [35, 27, 25, 17, 15, 11]),
    ranges={"a": (0.3, 1.5), "b": (0.0, 0.5)},
    null=0.1,
    trials=50,
)

# A meta-analysis: x is each study's known variance, and b the sd between studies, in which the likelihood is even.
HETEROGENEOUS = Problem(
    "y ~ normal({a}, sqrt(x + {b}^2))",
    lambda rows, a, b: normal(rows["y"], a, rows["x"] + b**2),
    x=[0.2, 0.5, 0.3, 1.0, 0.4],
    hard=([2.1, -0.6, 1.4, 3.2, 0.1], [-0.3, 1.9, 0.8, -1.1, 2.6]),
    easy=([4.0, 1.2, 2.9, 0.3, 5.1], [1.1, 3.8, 4.4, 2.0, 0.9]),
    ranges={"a": (-3.0, 8.0), "b": (0.0, 6.0)},
    null=0.6,
    bounds={"b": (0, None)},
    integral="y ~ normal({a} + u[case], sqrt(x)); u[case] ~ normal(0, {b})",
)

PROBLEMS = {
    "regular": REGULAR,
    "bound": Problem(
        "y ~ poisson(exp({a} + {b}*x))",
        lambda rows, a, b: poisson(rows["y"], np.exp(a + b * rows["x"])),
        x=[0, 1, 2, 3, 4],
        hard=([9, 7, 8, 5, 6], [6, 10, 5, 7, 5]),
        easy=([3, 4, 8, 9, 14], [2, 6, 5, 11, 12]),
        ranges={"a": (-1.0, 4.0), "b": (0.0, 1.0)},
        null=0.1,
        bounds={"b": (0, None)},
        status="boundary",
        flagged=("b",),
    ),
    # All are right at the first delay, so the curve passes through 1 there: an edge along neither parameter.
    "edge": replace(
        REGULAR,
        hard=([50, 40, 24, 13, 11, 5], [50, 42, 27, 15, 8, 3]),
        status="boundary",
        flagged=("a", "b"),
        null=0.12,
    ),
    "sd": HETEROGENEOUS,
    "zero_sd": replace(
        HETEROGENEOUS,
        hard=([1.1, 0.6, 1.4, 1.9, 0.8], [0.7, 1.5, 0.8, 0.2, 1.0]),
        status="boundary",
        flagged=("b",),
    ),
    "separated": Problem(
        "y ~ binomial(n, logistic({a} + {b}*x))",
        lambda rows, a, b: binomial(rows["y"], expit(a + b * rows["x"])),
        x=[0, 0, 1],
        hard=([30, 34, 50], [27, 31, 50]),
        easy=([20, 24, 35], [17, 22, 38]),
        ranges={"a": (-2.0, 2.0), "b": (-2.0, 30.0)},
        null=3.0,
        status="diverged",
        flagged=("b",),
        trials=50,
    ),
    "redundant": Problem(
        "y ~ poisson(exp({a} + {c} - {b}*x))",
        lambda rows, a, b: poisson(rows["y"], np.exp(a - b * rows["x"])),
        x=[0, 1, 2, 3, 4],
        hard=([21, 13, 9, 8, 3], [18, 16, 11, 5, 5]),
        easy=([9, 10, 6, 7, 4], [12, 7, 8, 5, 6]),
        ranges={"a": (0.0, 5.0), "b": (-1.0, 1.0)},
        null=0.25,
        status="unidentified",
        flagged=("a", "c"),
        redundant=("c",),
    ),
    # The profile of b is within the cut-off from 3 to 4 and from 7 to 9.
    "change_point": Problem(
        "y ~ normal(where(x > {b}, {a}, 0), 1)",
        lambda rows, a, b: normal(rows["y"], np.where(rows["x"] > b, a, 0.0)),
        x=list(range(1, 13)),
        hard=(
            [-0.4, 0.2, -0.6, 1.9, 1.5, 0.1, -0.3, 0.4, 2.1, 1.4, 1.9, 1.6],
            [0.3, -0.5, -0.1, 1.6, 1.3, -0.2, 0.2, 0.0, 1.5, 2.0, 1.3, 1.8],
        ),
        easy=(
            [0.1, -0.3, 0.4, 0.0, -0.2, 3.1, 2.7, 3.3, 2.9, 3.4, 2.6, 3.0],
            [-0.2, 0.5, -0.1, 0.3, 0.1, 2.8, 3.2, 2.5, 3.1, 2.9, 3.5, 2.7],
        ),
        ranges={"a": (-1.0, 5.0), "b": (0.001, 12.001)},
        null=6.5,
        additive=False,
        status="unidentified",
        flagged=("b",),
    ),
    # The profile of b has four peaks within the cut-off, each between two rows.
    "hinge": Problem(
        "y ~ normal({a} * max(x - {b}, 0), 1)",
        lambda rows, a, b: normal(rows["y"], a * np.maximum(rows["x"] - b, 0)),
        x=list(range(1, 11)),
        hard=(
            [0.6, 0.1, -0.3, -0.4, 1.1, 0.6, 0.4, 2.2, 2.6, 4.5],
            [-1.7, -0.5, 0.1, 1.7, 0.6, 0.9, 0.1, 0.9, 1.6, 3.0],
        ),
        easy=(
            [0.2, -0.3, 0.1, 0.9, 3.1, 4.8, 7.2, 9.1, 10.7, 13.2],
            [-0.1, 0.4, -0.2, 1.2, 2.8, 5.1, 6.9, 8.8, 11.3, 12.9],
        ),
        ranges={"a": (0.0, 4.0), "b": (0.0, 12.0)},
        null=4.5,
        integral="y ~ normal({a} * max(x - {b}, 0) + u[case], 0.6); u[case] ~ normal(0, 0.8)",
        within=lambda rows: 0.6**2,
    ),
    # Two frequencies fit nearly as well, and those between them do not.
    "two_optima": Problem(
        "y ~ normal({a} * sin({b}*x), 1)",
        lambda rows, a, b: normal(rows["y"], a * np.sin(b * rows["x"])),
        x=list(range(1, 9)),
        hard=([2.4, 0.8, 0.9, 1.7, -1.8, -2.1, 0.1, -1.0], [2.3, 0.1, 0.9, 2.3, -1.4, -2.0, 0.2, -1.3]),
        easy=([2.1, 1.2, -0.7, -2.2, -0.4, 1.5, 1.9, -0.6], [1.7, 1.6, -1.1, -1.8, -0.8, 1.8, 1.5, -0.2]),
        ranges={"a": (0.0, 4.0), "b": (0.2, 3.0)},
        null=0.75,
        bounds={"a": (0, None), "b": (0.2, 3)},
    ),
    # The two middle responses are equal, so that the median is one point.
    "kink": Problem(
        "y ~ laplace({b}, {a})",
        lambda rows, a, b: laplace(rows["y"], b, a),
        x=[0] * 5,
        hard=([0.3, 1.5, 1.5, 2.4, 4.0], [-0.8, 0.6, 1.1, 1.9, 3.1]),
        easy=([2.0, 3.5, 3.5, 4.1, 6.3], [1.2, 2.6, 3.0, 4.8, 5.2]),
        ranges={"a": (0.05, 5.0), "b": (-2.0, 7.0)},
        null=2.2,
        bounds={"a": (0, None)},
        kinked=("b",),
    ),
    "learner": Problem(
        "y ~ binomial(n, logistic({a}*q)); state q = 0; next q = q + {b}*(x - q); reset case",
        learner,
        x=[1, 1, -1, 1, 1, -1, -1, 1, -1, 1],
        hard=([24, 35, 40, 22, 35, 27, 15, 12, 27, 17], [27, 33, 38, 26, 33, 23, 18, 10, 25, 14]),
        easy=([26, 36, 37, 17, 33, 24, 16, 11, 31, 18], [23, 34, 39, 20, 35, 26, 13, 14, 34, 15]),
        ranges={"a": (0.0, 8.0), "b": (0.0, 1.0)},
        null=0.5,
        bounds={"b": (0, 1)},
        trials=50,
        sequence=5,
    ),
    "least_squares": Problem(
        "y ~ {a} * exp(-{b}*x)",
        lambda rows, a, b: normal(rows["y"], a * np.exp(-b * rows["x"])),
        x=[0, 1, 2, 4, 7],
        hard=([5.2, 3.4, 2.9, 1.3, 0.8], [4.7, 3.9, 2.5, 1.7, 0.4]),
        easy=([3.1, 2.4, 2.3, 1.2, 0.9], [2.8, 2.7, 1.9, 1.6, 0.7]),
        ranges={"a": (1.0, 8.0), "b": (0.0, 0.6)},
        null=0.25,
        least_squares=True,
    ),
    "shared": Problem(
        "y ~ poisson({a} * exp(-{b}*x) + c)",
        lambda rows, a, b, c: poisson(rows["y"], a * np.exp(-b * rows["x"]) + c),
        x=[0, 1, 2, 4, 8, 16],
        hard=([121, 84, 55, 36, 22, 19], [113, 78, 61, 31, 25, 23]),
        easy=([88, 75, 58, 44, 27, 18], [95, 70, 63, 41, 30, 22]),
        ranges={"a": (20.0, 160.0), "b": (0.0, 0.8), "c": (0.0, 40.0)},
        null=0.4,
        shared=("c",),
    ),
}
