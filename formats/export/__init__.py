"""Runs out of the database: as event files, CSV or JSON."""
