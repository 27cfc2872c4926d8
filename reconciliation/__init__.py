"""The ledger against the world: statements, breaks, fixes, compensation and schedules."""
