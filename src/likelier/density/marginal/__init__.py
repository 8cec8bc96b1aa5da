"""The density with each group's random effects integrated out."""
