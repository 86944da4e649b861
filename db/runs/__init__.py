"""Writes, lists, copies and deletes whole runs, with their records."""
