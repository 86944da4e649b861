"""Thin adapters from other libraries to a run."""
