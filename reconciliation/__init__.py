"""Comparing the ledger with a downstream's listings and journals, and planning compensation."""
