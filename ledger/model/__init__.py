"""The ledger's vocabulary: commands, events and results, and what makes them well formed."""
