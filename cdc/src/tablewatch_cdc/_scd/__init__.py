"""The rules of SCD1 and SCD2, and what a batch of changes does to the two tables."""
