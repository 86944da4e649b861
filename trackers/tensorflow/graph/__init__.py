"""Measures an optimizer step on its device, and brings the numbers to Python."""
