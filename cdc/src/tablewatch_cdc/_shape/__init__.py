"""From a source's records to changes: their columns, their order, and what is refused."""
