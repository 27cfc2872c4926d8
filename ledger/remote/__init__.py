"""A client of a specledger server: its commands, its look-ups and its log."""
