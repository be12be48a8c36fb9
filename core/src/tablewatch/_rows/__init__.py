"""How a format supplies rows: as a plan that core reads, or as a stream of its own."""
