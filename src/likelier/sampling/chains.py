"""What either sampler gives."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats

# They fill one block of the kernel's lanes. More would each need their own warm-up.
CHAINS = 8


class Chains(NamedTuple):
    """`points` is (units, coordinates, chains, draws), and `evidence` (units, 2), a log and its error.

    By unit too: the share of trajectories that `diverged`; and of any independent proposals' weights, their `pareto_k`
    and the share of the `largest`, or NaN.
    """

    points: Floats
    evidence: Floats
    diverged: Floats
    pareto_k: Floats
    largest: Floats


@np.errstate(all="ignore")
def log_mean(logs: Floats) -> Floats:
    """Along the last axis."""
    top = np.nan_to_num(logs.max(axis=-1, keepdims=True), neginf=0.0)
    return np.asarray(np.log(np.exp(logs - top).mean(axis=-1)) + top[..., 0])


def flat(x: Floats) -> Floats:
    """With the chains end to end."""
    return x.reshape(*x.shape[:-2], -1)
