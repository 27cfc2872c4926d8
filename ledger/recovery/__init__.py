"""Backing a ledger up, restoring it, and replacing its signing key."""
