"""The log as bytes: its encoding and its hash chain. Nothing here reads a store or a topic."""
