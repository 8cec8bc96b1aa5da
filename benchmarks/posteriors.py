"""Races `lk.sample` against Stan: `python benchmarks/posteriors.py [-k NAME] [--nutpie]`.

The figure is the least effective sample size, of bulk or tail, over the parameters, for each CPU second with the
warm-up. ArviZ measures it for all. Compiling is timed apart. Stan needs cmdstanpy and CmdStan, and is left out without.
`--nutpie` also runs nutpie's NUTS on likelier's own density, which compares the samplers alone.
"""

import argparse
import importlib.util
import logging
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import arviz
import numpy as np
import pandas as pd

import likelier as lk
from likelier.sampling.chains import CHAINS
from likelier.sampling.effects import members_of
from likelier.sampling.hamiltonian import valid_starts
from likelier.sampling.modes import optima_of
from likelier.sampling.sampler import prepared


class Race(NamedTuple):
    """The data are simulated from the `model` at the `truth`. Stan's program names its parameters alike."""

    model: str
    truth: dict[str, float]
    design: dict[str, object]
    stan: str
    target: float
    stan_chains: int = 4


def grid(**sizes: int) -> dict[str, object]:
    return dict(zip(sizes, 1 + np.indices([*sizes.values()]).reshape(len(sizes), -1), strict=True))


RACES = {
    "forgetting": Race(
        "k ~ binomial(100, c + (1 - c)*a*exp(-b*t)); a in [0, 1]; b in [0, 1]; c in [0, 1]",
        {"a": 0.9, "b": 0.2, "c": 0.15},
        {"t": [1, 3, 6, 9, 12, 18]},
        """
        data { int N; vector[N] t; array[N] int k; }
        parameters { real<lower=0, upper=1> a, b, c; }
        model { k ~ binomial(100, c + (1 - c) * a * exp(-b * t)); }
        """,
        2,
    ),
    "learners": Race(
        """
        levels choice = [1, 2]; state q[choice] = 0
        choice ~ categorical(softmax(exp(v[subject])*q))
        reward ~ given bernoulli(where(choice == 1 + (trial > 100), 0.7, 0.3))
        next q[choice] = q[choice] + logistic(u[subject])*(reward - q[choice])
        u[subject] ~ normal(mu, su); v[subject] ~ normal(mv, sv)
        prior mu, mv, su, sv ~ normal(0, 1)
        """,
        {"mu": -1, "mv": 1.3, "su": 0.7, "sv": 0.4},
        grid(subject=40, trial=200),
        """
        data { int N; array[N] int subject, choice; vector[N] reward; }
        transformed data { int S = max(subject), T = N %/% S; array[N] int y; for (n in 1:N) y[n] = choice[n] - 1; }
        parameters { real mu, mv; real<lower=0> su, sv; vector[S] u, v; }
        model {
          vector[S] alpha = inv_logit(mu + su * u), beta = exp(mv + sv * v);
          [mu, mv, su, sv] ~ std_normal(); u ~ std_normal(); v ~ std_normal();
          for (s in 1:S) {
            vector[2] q = rep_vector(0, 2); vector[T] lead; int before = (s - 1) * T;
            for (t in 1:T) {
              int c = choice[before + t];
              lead[t] = q[2] - q[1];
              q[c] += alpha[s] * (reward[before + t] - q[c]);
            }
            segment(y, before + 1, T) ~ bernoulli_logit(beta[s] * lead);
          }
        }
        """,
        10,
    ),
    "diffusion": Race(
        """
        (rt, correct) ~ wiener(exp(a[subject]), v[subject], exp(t[subject]), 0.5)
        a[subject] ~ normal(ma, sa); v[subject] ~ normal(mv, sv); t[subject] ~ normal(mt, st)
        prior ma, sa, sv, st ~ normal(0, 1); prior mv ~ normal(0, 2); prior mt ~ normal(-1, 1)
        """,
        {"ma": 0.4, "mv": 1.2, "mt": -1.2, "sa": 0.2, "sv": 0.4, "st": 0.15},
        grid(subject=20, trial=100),
        """
        data { int N; array[N] int subject, correct; vector[N] rt; }
        transformed data {
          int S = max(subject); vector[S] latest = rep_vector(positive_infinity(), S);
          for (n in 1:N) latest[subject[n]] = fmin(latest[subject[n]], log(rt[n]));
          vector[N] side = 2 * to_vector(correct) - 1;
        }
        // Each participant's values are well seen, so they are centred.
        parameters { real ma, mv, mt; real<lower=0> sa, sv, st; vector[S] a, v; vector<upper=latest>[S] t; }
        model {
          [ma, sa, sv, st] ~ std_normal(); mv ~ normal(0, 2); mt ~ normal(-1, 1);
          a ~ normal(ma, sa); v ~ normal(mv, sv); t ~ normal(mt, st);
          rt ~ wiener(exp(a)[subject], exp(t)[subject], 0.5, side .* v[subject]);
        }
        """,
        5,
    ),
    "crossed": Race(
        """
        y ~ bernoulli(logistic(a + b*x + u[subject] + v[item]))
        u[subject] ~ normal(0, su); v[item] ~ normal(0, sv)
        prior a, b ~ normal(0, 2.5); prior su, sv ~ normal(0, 1)
        """,
        {"a": 0.5, "b": 0.6, "su": 1, "sv": 0.6},
        grid(subject=100, item=40) | {"x": np.random.default_rng(0).normal(size=4000)},
        """
        data { int N; array[N] int subject, item, y; vector[N] x; }
        transformed data { matrix[N, 1] X = to_matrix(x); }
        parameters { real a, b; real<lower=0> su, sv; vector[max(subject)] u; vector[max(item)] v; }
        model {
          [a, b] ~ normal(0, 2.5); [su, sv] ~ std_normal(); u ~ std_normal(); v ~ std_normal();
          y ~ bernoulli_logit_glm(X, (a + su * u)[subject] + (sv * v)[item], [b]');
        }
        """,
        5,
    ),
}


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def rate(name: str, run: Callable[[int], np.ndarray], repeats: int) -> float:
    """`run` takes a seed, and gives (parameters, chains, draws)."""
    rates = []
    for seed in range(1, repeats + 1):
        began, draws = cpu_seconds(), run(seed)
        seconds = cpu_seconds() - began
        size = min(arviz.ess(x, method=method) for x in draws for method in ("bulk", "tail"))
        rates.append(size / seconds)
    means = " ".join(f"{x:.3f}" for x in draws.mean(axis=(1, 2)))
    print(f"  {name:9}{statistics.median(rates):10,.1f} a second ({size:,.0f} in {seconds:.3g} s)   means {means}")
    return statistics.median(rates)


def by_stan(race: Race, data: pd.DataFrame, folder: Path) -> Callable[[int], np.ndarray]:
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    (path := folder / "model.stan").write_text(race.stan)
    began, model = cpu_seconds(), cmdstanpy.CmdStanModel(stan_file=path, stanc_options={"O1": True})
    print(f"  Stan compiles in {cpu_seconds() - began:.1f} s")
    given = {"N": len(data)} | {name: pd.to_numeric(x, downcast="integer").to_numpy() for name, x in data.items()}

    def run(seed: int) -> np.ndarray:
        fit = model.sample(given, chains=race.stan_chains, parallel_chains=1, seed=seed, show_progress=False)
        return fit.draws()[..., [fit.column_names.index(name) for name in race.truth]].T

    return run


def by_nutpie(race: Race, data: pd.DataFrame) -> Callable[[int], np.ndarray]:
    """It is given the coordinates and the starts, and is not charged for them."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    setup, rng = lk.sample(race.model, data, draws=160)._drawn.setup, np.random.default_rng(0)
    target, modes = prepared(setup.density, members_of(setup.density), optima_of(setup.density, 0), rng)

    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = target.with_gradient(point[None, :, None])
        return float(value[0, 0]), gradient.ravel()

    def start(_: int) -> np.ndarray:
        return valid_starts(target, modes, rng)[0, :, 0].copy()

    kinds = [np.dtype(float)], [(target.size,)], ["x"]
    model = from_pyfunc(
        target.size, lambda: with_gradient, lambda *_: lambda x: {"x": x.copy()}, *kinds, make_initial_point_fn=start
    )

    def run(seed: int) -> np.ndarray:
        points = nutpie.sample(model, chains=4, cores=1, seed=seed, progress_bar=False).posterior["x"].to_numpy()
        return target.values(points.transpose(0, 2, 1).swapaxes(0, 1).reshape(1, target.size, -1))[0][
            [setup.names.index(name) for name in race.truth]
        ].reshape(len(race.truth), 4, -1)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="Only the races whose name holds this.")
    parser.add_argument("--nutpie", action="store_true")
    parser.add_argument("--alone", action="store_true", help="Leave Stan out.")
    options = parser.parse_args()
    for name, race in ((name, race) for name, race in RACES.items() if options.k in name):
        data, repeats = lk.simulate(race.model, race.design, race.truth), 5 if name == "forgetting" else 1

        def ours(seed: int, race: Race = race, data: pd.DataFrame = data) -> np.ndarray:
            draws = lk.sample(race.model, data, seed=seed).draws[[*race.truth]]
            return draws.to_numpy().T.reshape(len(race.truth), CHAINS, -1)

        began = cpu_seconds()
        ours(0)
        print(f"{name}\n  likelier takes {cpu_seconds() - began:.2f} s from new text")
        own = rate("likelier", ours, max(repeats, 3))
        if options.nutpie:
            print(f"  {own / rate('nutpie', by_nutpie(race, data), repeats):.1f}× nutpie")
        if importlib.util.find_spec("cmdstanpy") and not options.alone:
            with tempfile.TemporaryDirectory() as folder:
                theirs = rate("Stan", by_stan(race, data, Path(folder)), repeats)
            print(f"  {own / theirs:.1f}× Stan (target {race.target:g}×)", flush=True)


if __name__ == "__main__":
    main()
