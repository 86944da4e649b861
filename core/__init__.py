"""What every part shares: errors, limits, series names, evidence and wording."""

VERSION = "0.1.0"
