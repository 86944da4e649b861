"""Reads, filters, edits and examines stored runs."""
