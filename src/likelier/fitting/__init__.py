"""From a model and a table to estimates. Only this layer knows which density serves a model."""
