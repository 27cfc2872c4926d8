"""Running ahead: guess the next instruction, and start on it while the user thinks."""
