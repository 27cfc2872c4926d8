"""Downstreams for real providers. Each needs its extra."""
