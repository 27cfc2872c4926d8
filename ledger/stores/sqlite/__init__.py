"""A ledger in its home's own SQLite file."""
