"""Stores and reads points: the codec, a live run's tails, and sealed chunks."""
