"""Evidence packs: one period of the log, with what an outsider needs to check it."""
