"""Tracking for Keras and TensorFlow. `framework.py` has the one object of a run, which makes the other parts.

`fit/`, `loops/` and `v1/` each follow one way of training. `graph/` measures an optimizer step for them.
"""
