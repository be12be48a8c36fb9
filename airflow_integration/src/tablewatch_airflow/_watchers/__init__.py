"""Triggers that publish a table's versions from the triggerer."""
