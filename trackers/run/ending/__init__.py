"""Ends each run with a true status, however its task or its process ends."""
