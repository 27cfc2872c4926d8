"""The background loops, and what they report."""
