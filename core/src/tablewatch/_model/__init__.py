"""Events, checkpoints and the state machines. Nothing here reads a table, store or clock."""
