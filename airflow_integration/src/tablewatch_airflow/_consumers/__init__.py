"""What a task that consumes a table's asset should read."""
