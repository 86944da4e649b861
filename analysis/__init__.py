"""Pure functions on arrays: findings and statistics."""
