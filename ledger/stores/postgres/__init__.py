"""A ledger in PostgreSQL, for writers on many hosts."""
