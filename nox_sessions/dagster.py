"""The session that runs the Dagster recipe."""
