"""Simulation-based calibration, briefly."""

import pytest

from benchmarks.rank_calibration import CASES, ranks_of, uniformity


@pytest.mark.parametrize(("name", "studies"), [("forgetting", 120), ("diffusion", 80), ("hierarchical learner", 40)])
def test_true_values_have_uniform_ranks_among_the_draws(name, studies):
    ranks, status = ranks_of(CASES[name], studies, 160)
    assert (status == "ok").mean() > 0.9
    assert ranks.apply(uniformity).min() > 0.002
    assert ranks.to_numpy().std() == pytest.approx(12**-0.5, abs=0.025)
