"""Checks a run for findings while it trains."""
