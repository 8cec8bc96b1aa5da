import numpy as np
import pandas as pd
import pytest

import likelier as lk

LEARNER = """
levels choice = ["left", "right"]; state q[choice] = 0; reset subject
choice ~ categorical(softmax(beta*q)); reward ~ given bernoulli(where(choice == best, 0.8, 0.2))
next q[choice] = q[choice] + alpha*(reward - q[choice]); alpha in [0, 1]; beta > 0
error = reward - q[choice]; surprise = abs(error) * salience
"""


@pytest.fixture(scope="session")
def trials():
    """Interleaved participants, counterbalanced arms and some missed trials."""
    trial, subject = np.divmod(np.arange(6 * 40), 6)
    design = {"subject": subject, "trial": trial + 1, "best": np.where(subject % 2, "left", "right")}
    table = lk.simulate(LEARNER, design, {"alpha": 0.3, "beta": 4}).assign(salience=1 + trial % 3)
    table["reward"] = table["reward"].astype(float)
    table.loc[[7, 100], ["choice", "reward"]] = None
    return table.set_axis(pd.RangeIndex(240) * 2)


@pytest.fixture(scope="session")
def learner(trials):
    return lk.fit(LEARNER, trials)


@pytest.fixture(scope="session")
def crossed():
    rng, (subject, item) = np.random.default_rng(3), np.divmod(np.arange(12 * 15), 15)
    x = rng.random(180)
    y = 1 + x + rng.normal(size=12)[subject] + 0.7 * rng.normal(size=15)[item] + 0.5 * rng.normal(size=180)
    table = pd.DataFrame({"subject": subject, "item": item, "x": x, "y": y}).drop(range(0, 180, 7))
    model = "y ~ normal(a + b*x + u[subject] + w[item], s); u[subject] ~ normal(0, su); w[item] ~ normal(0, sw)"
    return lk.fit(model, table), table


@pytest.fixture(scope="session")
def known_sds(crossed):
    """The same with the effects' sds fixed at their estimates, as Henderson's equations take them."""
    fit, table = crossed
    return lk.fit(fit.model + "; su = {su}; sw = {sw}".format(**fit.params), table)


@pytest.fixture(scope="session")
def line():
    rng = np.random.default_rng(1)
    x = np.append(rng.random(11), 2.0)
    return pd.DataFrame({"x": x, "y": 1 + x + 0.4 * rng.normal(size=12), "half": ["a", "b"] * 6})
