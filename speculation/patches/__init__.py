"""A sandbox's changes as an intent, and the executor that applies it."""
