"""A `ToolSession` for each run of a framework's agent. Import your framework's module."""
