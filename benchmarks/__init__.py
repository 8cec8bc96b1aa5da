"""A regular package, so that one of this name that some dependency installs cannot hide it."""
