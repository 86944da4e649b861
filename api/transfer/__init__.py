"""Moves runs in and out: imports, exports and `sync`."""
