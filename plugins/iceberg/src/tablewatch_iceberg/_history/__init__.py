"""A branch's snapshots as commits: reading them, judging them, and noticing a rollback."""
