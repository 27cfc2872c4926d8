"""The writer's state: a fold of the log, kept as a keyed snapshot plus a tail in memory."""
