"""The `specledger` command: parse, call, print. Heavy modules are imported where they are used."""
