"""Real trainings, broken and healthy, on which the findings are scored. See `docs/findings.md`."""
