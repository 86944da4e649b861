"""Measures gradwatch beside other trackers. `docs/performance.md` gives the method and the figures."""
