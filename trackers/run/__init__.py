"""The `Run` that a script holds, and `start`."""
