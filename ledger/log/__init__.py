"""The log as bytes: its encoding, its hash chain, and how to read it from a store or a topic."""
