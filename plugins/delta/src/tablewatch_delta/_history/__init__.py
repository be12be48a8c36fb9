"""Watches a table through its log: the reader, the recreation detector and the classifier."""
