"""How often 95% intervals cover a group's own value, and a new group's response, when the groups are few.

`python benchmarks/individual_coverage.py`. The studies are drawn with NumPy, and each is fitted by itself. Every study
counts, whatever its verdict, and an interval that is blank has missed. Errors are those of a mean over studies.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

import likelier as lk


class Design(NamedTuple):
    """The sd as the model spells it, and its true value by `age`, from 0 to 1, and `patient`, 0 or 1."""

    sd: str
    truth: Callable[[np.ndarray, np.ndarray], np.ndarray]
    rows: int = 4
    is_binary: bool = False


DESIGNS = {
    "constant": Design("su", lambda age, patient: 0.7 + 0 * age),
    "small": Design("su", lambda age, patient: 0.2 + 0 * age),
    "by-group": Design("su[patient]", lambda age, patient: 0.5 + 0.5 * patient),
    "trend": Design("exp(c + d*age)", lambda age, patient: np.exp(-1 + 1.5 * age)),
    "no-trend": Design("exp(c + d*age)", lambda age, patient: 0.7 + 0 * age),
    "small-trend": Design("exp(c + d*age)", lambda age, patient: np.exp(-1.5 + age)),
    "large-trend": Design("exp(c + d*age)", lambda age, patient: np.exp(0.5 + age)),
    "two": Design("exp(c + d*age + e*patient)", lambda age, patient: np.exp(-0.8 + age + 0.4 * patient)),
    "power": Design("su*(1 + 3*age)^p", lambda age, patient: 0.4 * (1 + 3 * age) ** 0.8),
    "line": Design("s0 + s1*age", lambda age, patient: 0.4 + 0.8 * age),
    "binary": Design("exp(c + d*age)", lambda age, patient: np.exp(-0.7 + age), 20, True),
}


def study(design: Design, groups: int, rng: np.random.Generator, predicts: bool) -> list[float]:
    """The shares covered and the median widths: of u, of a + u, and of a new group's response at each group's age."""
    age, patient, g = np.linspace(0, 1, groups), np.arange(groups) % 2, np.arange(groups).repeat(design.rows)
    u, sd = rng.normal(0, design.truth(age, patient)), design.truth(age, patient)
    y = rng.binomial(1, expit(u[g])) if design.is_binary else rng.normal(u[g])
    response = "bernoulli(logistic(a + u[g]))" if design.is_binary else "normal(a + u[g], s)"
    data = {"g": g, "age": age[g], "patient": patient[g], "y": y}
    fit = lk.fit(f"y ~ {response}; u[g] ~ normal(0, {design.sd})", data)
    table, found = fit.individual(["u", "a + u"]), []
    for name in ("u", "a + u"):
        lower, upper = table[f"lower_{name}"], table[f"upper_{name}"]
        found += [np.mean((lower <= u) & (u <= upper)), np.median(upper - lower)]
    if not predicts or design.is_binary:
        return [*found, np.nan, np.nan]
    new = fit.predict({"g": groups + np.arange(groups), "age": age, "patient": patient}, interval="prediction")
    ends = ndtr(new[["lower", "upper"]].to_numpy().T / np.hypot(sd, 1))
    return [*found, np.nan_to_num(ends[1] - ends[0]).mean(), np.median(new["upper"] - new["lower"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=f"any of {', '.join(DESIGNS)}; by default all")
    parser.add_argument("--groups", type=int, nargs="+", default=[8, 20])
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--predict", action="store_true", help="also prediction intervals, which take far longer")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.designs) - set(DESIGNS):
        parser.error(f"unknown design: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", lk.FitWarning)
    print(f"{'design':12} groups" + "".join(f"{x:>14} width" for x in ("u %", "a + u %", "new group %")) + "  s each")
    for name in args.designs or DESIGNS:
        for groups in args.groups:
            began, rng = time.process_time(), np.random.default_rng(args.seed)
            found = np.array([study(DESIGNS[name], groups, rng, args.predict) for _ in range(args.studies)]).T
            cells = (
                f"{100 * x.mean():8.1f} ± {100 * x.std() / len(x) ** 0.5:3.1f} {np.median(width):5.2f}"
                for x, width in zip(found[::2], found[1::2], strict=True)
            )
            print(
                f"{name:12} {groups:6}{''.join(cells)} {(time.process_time() - began) / args.studies:7.2f}", flush=True
            )


if __name__ == "__main__":
    main()
