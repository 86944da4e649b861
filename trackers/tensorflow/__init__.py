"""Tracking for Keras and TensorFlow. `docs/tensorflow.md` describes how values leave a traced graph."""
