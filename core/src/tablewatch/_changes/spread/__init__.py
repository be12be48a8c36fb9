"""Reads a change set on many workers. It is made for Spark, and imports none of it."""
