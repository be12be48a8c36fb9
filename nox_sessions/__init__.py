"""nox sessions that need an environment of their own."""
