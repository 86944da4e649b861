"""Follows a training loop that the user has written, through `Run.watch` and `Run.log_gradients`."""
