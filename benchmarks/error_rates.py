"""Checks the defaults by simulation: `python benchmarks/error_rates.py [STUDIES] [-k TITLE]`.

95% intervals should cover the truth in 93 to 97% of studies, and tests should reject a true model in 3 to 7%.
The studies of each case are fitted as groups, in one batch.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import likelier as lk

DELAYS = [1, 3, 6, 9, 12, 18]


class Case(NamedTuple):
    """Data come from `source` at `truth`. `null` is the true model as it is fitted, and `full` a wider one."""

    source: str
    truth: dict[str, float]
    design: dict[str, object]
    null: str
    full: str


def binomial_case(trials: int, asymptote: str) -> Case:
    null = "correct ~ binomial(n, a*exp(-b*t))"
    full = f"correct ~ binomial(n, c + a*exp(-b*t)){asymptote}"
    if not asymptote:
        full = "correct ~ binomial(n, a*exp(-b*t + c*t^2))"
    return Case(null, {"a": 0.85, "b": 0.08}, {"t": DELAYS, "n": trials}, null, full)


def regression(family: str, truth: dict[str, float], rows: int) -> Case:
    """The wider model adds a predictor to the `{}` in the family."""
    null, full = (f"y ~ {family.format(term)}" for term in ("", " + c*z"))
    return Case(null, truth, {"x": np.linspace(-1, 1, rows), "z": np.arange(rows) % 2}, null, full)


def grouped(family: str, truth: dict[str, float], groups: int, rows: int, varies: str) -> Case:
    """Likewise, with a treatment that `varies` within the groups or between them."""
    null, full = (f"y ~ {family.format(term)}; u[g] ~ normal(0, su)" for term in ("", " + c*z"))
    group, row = np.divmod(np.arange(groups * rows), rows)
    return Case(null, truth, {"g": group, "z": (row if varies == "within" else group) % 2}, null, full)


def mixed(family: str, effects: str, truth: dict[str, float], sizes: list[int]) -> Case:
    """A treatment between groups of these `sizes`."""
    null, full = (f"y ~ {family.format(term)}; {effects}" for term in ("", " + c*z"))
    group = np.arange(len(sizes)).repeat(sizes)
    return Case(null, truth, {"g": group, "z": group % 2, "x": (-1) ** np.arange(len(group))}, null, full)


CASES = {
    "six-row least squares": Case(
        "y ~ normal(a*exp(-b*t), 0.05)", {"a": 1.0, "b": 0.13}, {"t": DELAYS}, "y ~ a*exp(-b*t)", "y ~ c + a*exp(-b*t)"
    ),
    "small binomials (n = 20)": binomial_case(20, ""),
    "trial-level data (200)": Case(
        "y ~ bernoulli(logistic(a + b*x))",
        {"a": 0.3, "b": 1.2},
        {"x": np.linspace(-2, 2, 200)},
        "y ~ bernoulli(logistic(a + b*x))",
        "y ~ bernoulli(logistic(a + b*x + c*x^2))",
    ),
    "null on a boundary (n = 50)": binomial_case(50, "; c > 0"),
    "normal sd, 6 rows": regression("normal(a + b*x{}, s)", {"a": 0, "b": 1, "s": 1}, 6),
    "gamma shape, 8 rows": regression("gamma(k, k/exp(a{}))", {"a": 0, "k": 2}, 8),
    "Weibull shape, 12 rows": regression("weibull(k, exp(a + b*x{}))", {"a": 0, "b": 1, "k": 1.5}, 12),
    "change point, 30 rows": regression("normal(a + where(x > k, d, 0){}, s)", {"a": 0, "d": 1.5, "k": 0, "s": 1}, 30),
    "8 pairs, normal": grouped("normal(a + u[g]{}, s)", {"a": 0, "s": 1, "su": 1.5}, 8, 2, "within"),
    "12 pairs, binomials of 10": grouped("binomial(10, logistic(a + u[g]{}))", {"a": 0, "su": 1}, 12, 2, "within"),
    "6 clusters, normal": grouped("normal(a + u[g]{}, s)", {"a": 0, "s": 1, "su": 0.5}, 6, 10, "between"),
    "10 clusters, normal": grouped("normal(a + u[g]{}, s)", {"a": 0, "s": 1, "su": 1}, 10, 5, "between"),
    "6 clusters, binary": grouped("bernoulli(logistic(a + u[g]{}))", {"a": 0, "su": 0.7}, 6, 40, "between"),
    "10 clusters, binary": grouped("bernoulli(logistic(a + u[g]{}))", {"a": 0.5, "su": 1}, 10, 10, "between"),
    "6 clusters, correlated slopes": mixed(
        "normal(a + u[g] + (b + v[g])*x{}, s)",
        "(u[g], v[g]) ~ mvnormal(su, sv)",
        {"a": 0, "b": 0, "s": 1, "su": 1, "sv": 0.7, "cor[u,v]": 0},
        [8] * 6,
    ),
    "6 clusters of 2 to 40 rows": mixed(
        "normal(a + u[g]{}, s)", "u[g] ~ normal(0, su)", {"a": 0, "s": 1, "su": 0.4}, [2, 3, 5, 30, 40, 8]
    ),
    "4 clusters, counts": mixed("poisson(exp(a + u[g]{}))", "u[g] ~ normal(0, su)", {"a": 1.5, "su": 0.7}, [3] * 4),
    "a variance of 0, 8 clusters": Case(
        "y ~ normal(a, s)",
        {"a": 0, "s": 1},
        {"g": np.arange(80) // 10},
        "y ~ normal(a, s)",
        "y ~ normal(a + u[g], s); u[g] ~ normal(0, c)",
    ),
}


def report(what: str, hits: pd.Series, low: float, high: float) -> None:
    rate = 100 * hits.mean()
    print(f"  {what:48} {rate:5.1f}% ± {100 * hits.sem():.1f}  {'' if low <= rate <= high else 'OUTSIDE'}", flush=True)


def check(case: Case, studies: int) -> None:
    design = pd.DataFrame({"study": range(studies)}).merge(pd.DataFrame(case.design), how="cross")
    # Each study has groups of its own.
    data = lk.simulate(case.source.replace("[g]", "[study, g]"), design, case.truth)
    null, full = (lk.fit(model, data, by="study") for model in (case.null, case.full))
    for fits, truth in ((null, case.truth), (full, {"c": 0.0})):
        for name, rows in fits.confint(parameters=list(truth)).groupby("parameter"):
            # An end that failed counts as a miss.
            covers = rows.lower.le(truth[name]) & rows.upper.ge(truth[name])
            report(f"interval for {name} covers ({rows.method.mode()[0]})", covers, 93, 97)
    test = lk.lrt(null, full, n=99).table.dropna()
    report(f"lrt rejects ({test.method.mode()[0]})", test.p <= 0.05, 3, 7)
    if "g" not in case.design and "k" not in case.truth:
        goodness = null.gof(n=99).table
        report(f"gof rejects ({goodness.method.mode()[0]})", goodness.p <= 0.05, 3, 7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="?", type=int, default=1000)
    parser.add_argument("-k", default="", help="Only the cases whose title holds this.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lk.FitWarning)
    for title, case in CASES.items():
        if options.k in title:
            print(title)
            check(case, options.studies)


if __name__ == "__main__":
    main()
