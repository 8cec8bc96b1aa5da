"""The release, which saved files and reports name."""

__version__ = "0.2.0"
