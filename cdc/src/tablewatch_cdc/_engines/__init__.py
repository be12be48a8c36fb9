"""What runs the SQL: DuckDB in this process, or Spark."""
