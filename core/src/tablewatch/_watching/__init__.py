"""A table, and the loop that looks at it, decides, delivers and confirms."""
