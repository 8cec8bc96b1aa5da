"""A model's log-likelihood on a sample, behind the one interface of `base.Density`."""
