"""Delivering releases, effects and undos to the downstream that each tool is bound to."""
