"""Simulation-based calibration of `lk.sample`: `python benchmarks/rank_calibration.py [STUDIES] [-k NAME]`.

True values are drawn from the priors by SciPy, and data from those. Each true value's rank among the posterior's draws
is then uniform (Talts et al. 2018). The studies are sampled as groups, in one batch, and all count.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import likelier as lk


class Case(NamedTuple):
    model: str
    priors: dict[str, Any]
    design: dict[str, Any]


CASES = {
    "forgetting": Case(
        "k ~ binomial(50, c + (1 - c)*a*exp(-b*t)); a in [0, 1]; c in [0, 1]; prior b ~ gamma(2, 8)",
        {"a": stats.uniform(), "b": stats.gamma(2, scale=1 / 8), "c": stats.uniform()},
        {"t": [1, 3, 6, 9, 12, 18]},
    ),
    "diffusion": Case(
        "(rt, upper) ~ wiener(a, v, t0, w); t0 in [0.1, 0.5]\n"
        "prior a ~ gamma(9, 6); prior v ~ normal(0, 1.5); prior w ~ beta(8, 8)",
        {
            "a": stats.gamma(9, scale=1 / 6),
            "v": stats.norm(0, 1.5),
            "t0": stats.uniform(0.1, 0.4),
            "w": stats.beta(8, 8),
        },
        {"trial": np.arange(60)},
    ),
    "hierarchical learner": Case(
        """
        levels choice = [1, 2]; state q[choice] = 0
        choice ~ categorical(softmax(exp(v[subject])*q))
        reward ~ given bernoulli(where(choice == 1, 0.7, 0.3))
        next q[choice] = q[choice] + logistic(u[subject])*(reward - q[choice])
        u[subject] ~ normal(mu, su); v[subject] ~ normal(mv, sv)
        prior mu ~ normal(-1, 1); prior mv ~ normal(1, 0.5); prior su, sv ~ normal(0, 0.5)
        """,
        {"mu": stats.norm(-1), "mv": stats.norm(1, 0.5), "su": stats.halfnorm(0, 0.5), "sv": stats.halfnorm(0, 0.5)},
        {"subject": np.arange(400) // 50},
    ),
}


def ranks_of(case: Case, studies: int, draws: int) -> tuple[pd.DataFrame, pd.Series]:
    """As shares of the draws, with each study's verdict."""
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({name: prior.rvs(studies, rng) for name, prior in case.priors.items()})
    each = (lk.simulate(case.model, case.design, dict(row), seed=i).assign(study=i) for i, row in truth.iterrows())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lk.FitWarning)
        posteriors = lk.sample(case.model, pd.concat(each), by="study", draws=draws)
    drawn = posteriors.draws[[*truth]].to_numpy().reshape(studies, draws, -1)
    return pd.DataFrame((drawn < truth.to_numpy()[:, None]).mean(axis=1), columns=truth.columns), posteriors.status


def uniformity(ranks: pd.Series) -> float:
    """The p-value of χ² over ten bins."""
    return float(stats.chisquare(np.histogram(ranks, 10, (0, 1))[0]).pvalue)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="?", type=int, default=500)
    parser.add_argument("-k", default="", help="Only the cases whose name holds this.")
    options = parser.parse_args()
    for name, case in CASES.items():
        if options.k in name:
            ranks, status = ranks_of(case, options.studies, 1000)
            print(name, status.value_counts().to_dict())
            for parameter, own in ranks.items():
                covered = 100 * own.between(0.025, 0.975).mean()
                print(f"  {parameter:4} uniform with p = {uniformity(own):.2f}; 95% intervals cover {covered:.1f}%")


if __name__ == "__main__":
    main()
