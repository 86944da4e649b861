"""Decides which step a value belongs to, and times the steps."""
