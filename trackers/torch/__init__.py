"""Gradient and weight tracking for PyTorch. Imported only once the user's program has imported torch."""
