"""Cancels the rows that were both removed and added, in memory or on disk."""
