"""Apache Hudi tables for tablewatch."""
