"""Says what went wrong in a run. `engine.examine` applies the rules to a `history.History`."""

from .finding import Finding, Report, Severity

__all__ = ["Finding", "Report", "Severity"]
