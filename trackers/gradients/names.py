"""Series names for gradients and weights, the same in every framework."""

TOTAL = "total"


def parameter_path(name: str) -> str:
    """Write a parameter's name as series do: `encoder.0.weight` becomes `encoder/0/weight`."""
    path = "/".join(segment for segment in name.replace(".", "/").split("/") if segment)
    # These two would be mistaken for the series of the whole model.
    return f"{path}_" if path in (TOTAL, "unclipped", "") else path


def scoped(scope: str | None, path: str) -> str:
    """Put the name that a model is watched under, if it has one, before `path`."""
    return path if scope is None else f"{scope}/{path}"


def series_name(section: str, scope: str | None, path: str) -> str:
    """Name one series, such as `grad_norm/critic/head/weight`."""
    return f"{section}/{scoped(scope, path)}"
