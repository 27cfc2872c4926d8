"""The write path: gathering callers, judging their commands, and committing the events."""
