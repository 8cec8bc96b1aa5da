"""The density of a Python function, differentiated numerically."""
