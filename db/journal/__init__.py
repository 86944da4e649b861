"""The journal: a file to which `log` appends, and from which a run is folded into the database."""
