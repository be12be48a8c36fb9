"""The session that runs Spark."""
