"""Minimises objectives, many lanes at once, and judges what it finds. It knows nothing of models."""
