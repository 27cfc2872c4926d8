"""A proxy that starts the likely reads of any MCP client early, and relays all else as it is."""
