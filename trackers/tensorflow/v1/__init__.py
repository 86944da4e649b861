"""Follows loops that are written with `tf.compat.v1.Session`."""
