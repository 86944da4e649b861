"""Starts the dashboard's server, guards it, and serves its files and data."""
