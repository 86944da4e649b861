"""Series names for gradients and weights, the same in every framework."""

from ...core.names import TOTAL, UNCLIPPED


def parameter_path(name: str) -> str:
    """Write a parameter's name as series do: `encoder.0.weight` becomes `encoder/0/weight`."""
    path = "/".join(segment for segment in name.replace(".", "/").split("/") if segment)
    # These two would be mistaken for the series of the whole model.
    return f"{path}_" if path in (TOTAL, UNCLIPPED, "") else path


def prefixed(model_name: str | None, path: str) -> str:
    """Put the name that a model is watched under, if it has one, before `path`."""
    return path if model_name is None else f"{model_name}/{path}"


def series_name(section: str, model_name: str | None, path: str) -> str:
    """Name one series, such as `grad_norm/critic/head/weight`."""
    return f"{section}/{prefixed(model_name, path)}"
