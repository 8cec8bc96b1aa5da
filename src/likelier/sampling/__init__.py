"""Draws from a posterior: its density without bounds, two samplers, their diagnostics, and the evidence."""
