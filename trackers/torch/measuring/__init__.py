"""How one step's gradients and weights become numbers."""
