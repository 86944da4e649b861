"""Alembic migrations. Each carries its own frozen copy of what it creates."""
