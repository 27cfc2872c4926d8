"""Running a command with no credentials and no network, on a copy-on-write view of a folder."""
