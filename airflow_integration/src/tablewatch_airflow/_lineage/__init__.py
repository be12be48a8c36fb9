"""Reports to OpenLineage."""
