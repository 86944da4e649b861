"""gradwatch: a training monitor for PyTorch and TensorFlow."""
