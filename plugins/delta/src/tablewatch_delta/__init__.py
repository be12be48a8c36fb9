"""Delta Lake and Databricks tables for tablewatch."""
