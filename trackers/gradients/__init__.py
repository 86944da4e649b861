"""Gradient and weight tracking, as far as it is the same in every framework."""

from .schedule import DEFAULT_EVERY

__all__ = ["DEFAULT_EVERY"]
