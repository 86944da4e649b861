"""Reaches a database: where it is, its connections, its locks and its format."""
