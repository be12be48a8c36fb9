"""The loop that looks at a table, decides, delivers and confirms."""
