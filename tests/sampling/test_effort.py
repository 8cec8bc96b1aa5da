"""What the Hamiltonian chains spend: no draw is thrown away that can serve, and BLAS does not hold them up."""

import numpy as np
import pytest
import threadpoolctl

import likelier as lk
from likelier.sampling import sampler
from likelier.sampling.blas import one_blas_thread
from likelier.sampling.hamiltonian import Hamiltonian

MEANS = np.linspace(-2, 2, 18)
MODEL, DATA = "y ~ normal(m[g], 1); prior m ~ normal(0, 1)", {"y": 2 * MEANS, "g": np.arange(18)}


def test_chains_that_fall_a_little_short_run_on(monkeypatch):
    runs, run, judge = [], Hamiltonian.run, sampler._Judge.__call__

    def counted(self, length, thinning=1, is_tuning=False):
        runs.append(0 if is_tuning else length * thinning * self.heights.shape[1])
        return run(self, length, thinning, is_tuning)

    def strict(self, units, chains):
        """Asks for 2.5 times the first run."""
        judge(self, units, chains)
        need = 2.5 * 4000 / sum(runs)
        self.results.status[:] = np.maximum(self.results.status, need > 1)
        return np.full(chains.points.shape[:2], need)

    monkeypatch.setattr(Hamiltonian, "run", counted)
    monkeypatch.setattr(sampler._Judge, "__call__", strict)
    post = lk.sample(MODEL, DATA)
    assert post.status == "ok"
    assert sum(runs) == pytest.approx(3 * 4000, rel=0.02)
    assert 0 not in runs[np.flatnonzero(runs)[0] :]
    assert post.table["mean"].tolist() == pytest.approx(MEANS, abs=0.06)
    assert post.table["sd"].tolist() == pytest.approx([0.5**0.5] * 18, abs=0.05)
    assert post.draws.duplicated().mean() < 0.1


def test_blas_has_one_thread_while_chains_run_and_its_own_number_after(monkeypatch):
    def threads():
        return [x["num_threads"] for x in threadpoolctl.threadpool_info() if "numpy" in x["filepath"]]

    seen, chains = [], Hamiltonian.chains
    monkeypatch.setattr(Hamiltonian, "chains", lambda *given: (seen.append(threads()), chains(*given))[1])
    with threadpoolctl.threadpool_limits(2):
        if threads() != [2]:
            pytest.skip("NumPy has no OpenBLAS of its own.")
        lk.sample(MODEL, DATA, draws=400)
        assert (seen[0], threads()) == ([1], [2])
        # Two samplers in threads, of which the first to begin is the first to end.
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == [1]
        second.__exit__(None, None, None)
        assert threads() == [2]


def test_an_evidence_that_rests_on_few_draws_says_so():
    post = lk.sample(MODEL, DATA, draws=400)
    post._drawn.results.log_mass[0, 1] = 0.8
    with pytest.warns(lk.FitWarning, match="its error is 0.8, and may be larger"):
        post.evidence()
