"""Turns Keras's own evaluation of a model into a validation over the whole set."""
