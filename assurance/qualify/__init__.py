"""Trying to catch a tool's dry run writing: `from assurance.qualify.trial import qualify`."""
