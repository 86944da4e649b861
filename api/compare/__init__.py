"""Sets runs side by side, and says which setting is better."""
