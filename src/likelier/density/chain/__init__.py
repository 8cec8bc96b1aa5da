"""The derivatives of a hidden Markov chain's likelihood, by a sweep backwards and one forwards."""
