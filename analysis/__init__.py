"""Pure functions on arrays: findings, statistics and envelopes."""
