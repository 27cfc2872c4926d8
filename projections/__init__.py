"""The read side of specledger: DuckDB views over the log, and the audit.

It shares no logic with the ledger's rules, so that the audit is a second opinion.
"""
