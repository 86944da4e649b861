"""Readers for the logs of particular programs."""
