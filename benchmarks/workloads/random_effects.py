"""Mixed models against lme4 and glmmTMB at their fastest settings. It needs R with both, and takes data from lme4."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from timing import race, seconds

import likelier as lk

GROUPS = 300
LOGISTIC = "y ~ bernoulli(logistic(a + b*x + u[group])); u[group] ~ normal(0, sd)"
RATINGS = """y ~ normal(a + b*service + u[s] + v[d] + w[dept], e)
u[s] ~ normal(0, su); v[d] ~ normal(0, sv); w[dept] ~ normal(0, sw)"""
AGGRESSION = """r2 == "Y" ~ bernoulli(logistic(a + b*Anger + c*(Gender == "M") + d*(btype == "scold")
    + e*(btype == "shout") + f*(situ == "self") + u[id] + v[item]))
u[id] ~ normal(0, su); v[item] ~ normal(0, sv)"""
ITEMS = 'r2 == "Y" ~ bernoulli(logistic(a[item]*(u[id] - b[item]))); u[id] ~ normal(0, 1)'
MAXIMAL = """y ~ normal(b0 + u0[id] + v0[word] + (b1 + u1[id] + v1[word])*x + (b2 + u2[id])*f + (b3 + u3[id])*x*f, e)
(u0[id], u1[id], u2[id], u3[id]) ~ mvnormal(s0, s1, s2, s3); (v0[word], v1[word]) ~ mvnormal(t0, t1)"""
CROSSED = "y ~ normal(a + b*x + u[id] + v[word], e); u[id] ~ normal(0, su); v[word] ~ normal(0, sv)"
FORMULA = "x*f + (1 + x | id) + (1 | word)"
# R stays running, and answers each line that it is sent with that line's value.
SERVER = """
suppressMessages({library(lme4); library(glmmTMB)})
linear <- lmerControl(calc.derivs = FALSE, check.conv.singular = "ignore")
quick <- glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  cat(sprintf("%.10f\\n", as.numeric(eval(parse(text = line)))))
  flush(stdout())
}
"""


def binary(trials: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(GROUPS), trials), rng.normal(size=GROUPS * trials)
    chance = special.expit(-0.5 + x + rng.normal(size=GROUPS)[group])
    return pd.DataFrame({"group": group, "x": x, "y": rng.binomial(1, chance)})


def words(people: int, items: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    person, word, x = np.arange(rows) % people, rng.integers(0, items, rows), rng.choice([-0.5, 0.5], rows)
    intercept, slope = rng.normal(size=(2, people))[:, person]
    y = 0.8 * intercept + 0.5 * rng.normal(size=items)[word] + (0.3 + 0.3 * slope) * x + rng.normal(size=rows)
    return pd.DataFrame({"id": person, "word": word, "x": x, "f": word % 2 - 0.5, "y": y})


def ours(model: str, data: pd.DataFrame, integration: str | None = None) -> float:
    return lk.fit(model, data, integration=integration).loglik


def results(data: pd.DataFrame) -> float:
    """From the table to the tests and the pairs of means."""
    fit = lk.fit(f"y ~ normal(linear({FORMULA}), s)", data, method="reml")
    fit.tests(), fit.means("f").pairs()
    return fit.loglik


def ask(server: subprocess.Popen, line: str) -> float:
    print(line, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def races(server: subprocess.Popen, table: Path) -> None:
    def sent(data: pd.DataFrame) -> pd.DataFrame:
        data.to_csv(table, index=False)
        ask(server, f'nrow(data <- read.csv("{table.as_posix()}"))')
        return data

    def fetched(name: str) -> pd.DataFrame:
        ask(server, f'{{write.csv(data <- {name}, "{table.as_posix()}", row.names = FALSE); 0}}')
        return pd.read_csv(table)

    def peers(formula: str, family: str, *names: str) -> dict[str, partial[float]]:
        calls = {
            "lmer": "lmer({0}, data, REML = FALSE, control = linear)",
            "glmer": "glmer({0}, data, {1}, control = quick)",
            "glmer, 25 nodes": "glmer({0}, data, {1}, nAGQ = 25, control = quick)",
            "glmmTMB": "glmmTMB({0}, data, {1}, se = FALSE)",
        }
        return {name: partial(ask, server, f"logLik({calls[name].format(formula, family)})") for name in names}

    for trials in (10, 50):
        title, rivals = f"Logistic random intercepts, {GROUPS} groups of {trials} trials", ["glmer, 25 nodes"]
        fit = partial(ours, LOGISTIC, sent(binary(trials)))
        race(title, fit, peers("y ~ x + (1 | group)", "binomial", *rivals), target=2, repeats=5)
    fit = partial(ours, AGGRESSION, data := fetched("VerbAgg"), "laplace")
    rivals = peers("r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "binomial", "glmer", "glmmTMB")
    race("VerbAgg, by Laplace's approximation", fit, rivals, target=3, repeats=3)
    rivals = peers("r2 ~ 0 + item + rr(0 + item | id, d = 1)", "binomial", "glmmTMB")
    race("VerbAgg, two parameters an item", partial(ours, ITEMS, data), rivals, target=1, repeats=3)
    fit = partial(ours, MAXIMAL, sent(words(20, 3000, 15_000)))
    rivals = peers("y ~ x*f + (x*f | id) + (x | word)", "gaussian", "lmer", "glmmTMB")
    race("A maximal model of 20 people and 3,000 words", fit, rivals, target=5, repeats=1)
    fit, rivals = (
        partial(ours, RATINGS, fetched("InstEval")),
        peers("y ~ service + (1|s) + (1|d) + (1|dept)", "", "lmer"),
    )
    race("InstEval, three crossed intercepts", fit, rivals, target=5, repeats=1)
    if ask(server, 'requireNamespace("lmerTest", quietly = TRUE) && requireNamespace("emmeans", quietly = TRUE)'):
        data = words(24, 600, 10_000)
        fit = partial(results, sent(data.assign(f=np.array(["high", "low", "rare"])[data.word % 3])))
        means = 'emmeans::emmeans(m, "f", lmer.df = "satterthwaite", lmerTest.limit = Inf)'
        line = f"{{m <- lmerTest::lmer(y ~ {FORMULA}, data, control = linear); anova(m, type = 2); "
        line += f"summary(pairs(suppressMessages({means}))); logLik(m)}}"
        rivals = {"lmerTest, emmeans": partial(ask, server, line)}
        race("A crossed model with its tests and pairs of means", fit, rivals, target=1, repeats=5)


def run() -> None:
    print(
        f"\nRandom effects: a first fit, compiling included, takes {seconds(partial(ours, LOGISTIC, binary(10))):.2f} s"
    )
    rscript = shutil.which("Rscript")
    if (
        not rscript
        or subprocess.run([rscript, "-e", "library(lme4); library(glmmTMB)"], capture_output=True).returncode
    ):
        print(
            "The races are skipped, as R with lme4 and glmmTMB is not installed (Debian: r-cran-lme4, r-cran-glmmtmb)."
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            (script := Path(folder, "server.R")).write_text(SERVER)
            with subprocess.Popen(
                [rscript, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            ) as server:
                races(server, Path(folder, "data.csv"))
    print("\nSubjects with 50 rows each, crossed with 1,000 items")
    for rows in (250_000, 1_000_000):
        print(f"  {rows:>9,} rows {seconds(partial(ours, CROSSED, words(rows // 50, 1000, rows))):8.1f} s")
