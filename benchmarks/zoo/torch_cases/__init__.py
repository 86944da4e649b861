"""The zoo's PyTorch cases."""
