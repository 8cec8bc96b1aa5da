"""Laplace's method, for random effects that are crossed or nested, linear and normal, or beside many parameters."""
