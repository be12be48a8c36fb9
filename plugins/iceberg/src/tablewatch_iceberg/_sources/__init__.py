"""Where a table's metadata and files come from: a folder, or a catalog."""
