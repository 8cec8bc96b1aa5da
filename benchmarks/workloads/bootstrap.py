"""A parametric bootstrap of 10,000 six-row data sets. Our time includes drawing them; the peers only refit them."""

import tracemalloc

import iminuit
import jax
import jax.numpy as jnp
import numba
import numpy as np
import optimistix
from scipy import optimize, special, stats
from timing import Part, race, verdict

import likelier as lk
from likelier.inference.bootstrap import Block

COUNT = 10_000
DELAYS = np.array([1.0, 3.0, 6.0, 9.0, 12.0, 18.0])
DATA = {"t": DELAYS, "n": 100, "correct": [94, 77, 40, 26, 24, 16]}


def same_data_sets(fit):
    """The counts that `fit.bootstrap(COUNT)` refits, so that the estimates can be checked one by one."""
    drawn, _ = fit.bootstrap(COUNT)._found.replicates.plan.draw(Block(0, COUNT))
    return drawn.sample.columns[drawn.observations[0].response].reshape(COUNT, -1)


def with_jax(start, root, counts):
    """In units of the fit's covariance, where BFGS's first guess at the Hessian is right."""

    def cost(z, y):
        w = start + root @ z
        p = jnp.clip(w[0] * jnp.exp(-w[1] * DELAYS), 1e-9, 1 - 1e-9)
        return -(y * jnp.log(p) + (100 - y) * jnp.log1p(-p)).sum()

    def refit(y):
        found = optimistix.minimise(cost, optimistix.BFGS(1e-5, 1e-5), jnp.zeros(2), args=y, max_steps=64, throw=False)
        return start + root @ found.value

    refit_all, counts = jax.jit(jax.vmap(refit)), jnp.asarray(counts)
    return lambda: refit_all(counts).block_until_ready()


@numba.njit(fastmath=True)
def numba_cost(w, y):
    total = 0.0
    for i in range(len(y)):
        p = min(max(w[0] * np.exp(-w[1] * DELAYS[i]), 1e-9), 1 - 1e-9)
        total -= y[i] * np.log(p) + (100 - y[i]) * np.log1p(-p)
    return total


def with_iminuit(start, errors, y):
    minuit = iminuit.Minuit(lambda w: numba_cost(w, y), start)
    minuit.errordef, minuit.strategy, minuit.errors = 0.5, 0, errors
    return minuit.migrad().values[:]


def with_scipy(start, root, y):
    def cost(z):
        w = start + root @ z
        p = np.clip(w[0] * np.exp(-w[1] * DELAYS), 1e-9, 1 - 1e-9)
        slope = (100 - y) * p / (1 - p) - y
        value = -(special.xlogy(y, p) + special.xlog1py(100 - y, -p)).sum()
        return value, np.array([slope.sum() / w[0], -slope @ DELAYS]) @ root

    return start + root @ optimize.minimize(cost, np.zeros(2), jac=True, method="BFGS").x


def logliks(estimates, counts):
    """With no clipping: estimates that put a probability above 1 have none."""
    p = estimates[:, :1] * np.exp(-estimates[:, 1:] * DELAYS)
    return stats.binom.logpmf(counts[: len(p)], 100, p).sum(axis=1)


def working_memory(fit, count):
    """The peak in megabytes, apart from the result."""
    tracemalloc.start()
    result = fit.bootstrap(count)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.n == count
    return (peak - kept) / 1e6


def run() -> None:
    jax.config.update("jax_enable_x64", True)
    fit = lk.fit("correct ~ binomial(n, w1 * exp(-w2*t))", DATA)
    start, errors, counts = np.array([*fit.params.values()]), [*fit.se.values()], same_data_sets(fit)
    root = np.linalg.cholesky(fit.cov.to_numpy())
    peers = {
        "JAX vmap, Optimistix BFGS": with_jax(start, root, counts),
        "iminuit with Numba": Part(lambda: [with_iminuit(start, errors, y) for y in counts[:500]], 500 / COUNT),
        "SciPy BFGS": Part(lambda: [with_scipy(start, root, y) for y in counts[:100]], 100 / COUNT),
    }
    race(
        "Bootstrap, 10,000 refits of six rows",
        lambda: fit.bootstrap(COUNT).samples[["w1", "w2"]],
        peers,
        target=5,
        score=lambda estimates: logliks(estimates, counts),
    )
    small, large = working_memory(fit, 10**4), working_memory(fit, 10**6)
    verdict(f"working memory {small:.0f} MB for 10⁴ replicates, {large:.0f} MB for 10⁶", large < 3 * small, "flat")
