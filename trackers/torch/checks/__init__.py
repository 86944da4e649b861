"""Evidence about the training loop that the findings need besides its series."""
