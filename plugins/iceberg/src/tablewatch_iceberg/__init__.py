"""Apache Iceberg tables for tablewatch."""
