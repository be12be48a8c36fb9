"""A stand-in for a Databricks workspace, for the real SDK and SQL connector to talk to.

It speaks their wire protocols over TLS on loopback, and answers from Delta tables on disk. What it
says follows Delta's open source and Unity Catalog's specification, not a recording of a workspace.
"""
