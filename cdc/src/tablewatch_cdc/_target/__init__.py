"""The target and its auxiliary table, as files that a format's writer commits."""
