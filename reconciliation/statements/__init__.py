"""Reading a provider's file as rows: its format, its mapping, and its cells."""
