"""Follows `model.fit` and `model.evaluate` from a Keras callback."""
