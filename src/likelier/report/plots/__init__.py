"""Matplotlib figures. `view` is all that they know of a fit; each other file draws a few kinds."""
