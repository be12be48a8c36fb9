"""Changed rows and summaries. Importing `arrow`, `rows` or `merge` loads pyarrow."""
